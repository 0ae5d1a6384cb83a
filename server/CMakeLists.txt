# All but the transport, so that unit tests can have it.
add_library(tensord_service
  runtime/admission.cc cgroups.cc handlers/compute.cc handlers/describe.cc runtime/devices.cc handlers/graph_codec.cc runtime/ledger.cc telemetry/log.cc
  handlers/operands.cc runtime/preloader.cc process.cc handlers/results.cc handlers/service.cc runtime/session.cc handlers/sessions.cc
  runtime/sessions.cc settings.cc runtime/shared.cc handlers/transfer.cc)
target_compile_definitions(tensord_service PUBLIC TENSORD_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensord_service
  PUBLIC tensord_graph tensord_proto absl::inlined_vector OpenSSL::Crypto
  PRIVATE tensord_cpu tensord_cuda tensord_formats absl::synchronization CLI11::CLI11
          nlohmann_json::nlohmann_json spdlog::spdlog)

add_executable(tensord
  transport/auth.cc transport/calls.cc transport/connections.cc transport/http_server.cc transport/intake.cc transport/listener.cc main.cc telemetry/metrics.cc
  transport/rpc_server.cc transport/stalls.cc)
target_link_libraries(tensord PRIVATE
  tensord_service Boost::headers gRPC::grpc++_reflection OpenSSL::SSL PkgConfig::prometheus)
