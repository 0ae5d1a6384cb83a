# All but the transport, so that unit tests can have it.
add_library(tensord_service
  admission.cc cgroups.cc compute.cc describe.cc devices.cc graph_codec.cc ledger.cc log.cc
  operands.cc preloader.cc process.cc results.cc service.cc session.cc session_handlers.cc
  sessions.cc settings.cc shared.cc transfer.cc)
target_compile_definitions(tensord_service PUBLIC TENSORD_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensord_service
  PUBLIC tensord_graph tensord_proto absl::inlined_vector OpenSSL::Crypto
  PRIVATE tensord_cpu tensord_cuda tensord_formats absl::synchronization CLI11::CLI11
          nlohmann_json::nlohmann_json spdlog::spdlog)

add_executable(tensord
  auth.cc calls.cc connections.cc http_server.cc intake.cc listener.cc main.cc metrics.cc
  rpc_server.cc stalls.cc)
target_link_libraries(tensord PRIVATE
  tensord_service Boost::headers gRPC::grpc++_reflection OpenSSL::SSL PkgConfig::prometheus)
