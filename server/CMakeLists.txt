add_library(tensord_log telemetry/log.cc)
target_include_directories(tensord_log PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tensord_log PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog)

# What any protocol's handlers work on. It knows no protobuf and no gRPC.
add_library(tensord_runtime
  cgroups.cc process.cc settings.cc runtime/admission.cc runtime/devices.cc runtime/job.cc
  runtime/ledger.cc runtime/models/calls.cc runtime/models/model.cc runtime/models/tracer.cc
  runtime/operands.cc runtime/planning.cc
  runtime/preloader.cc runtime/request.cc runtime/runtime.cc runtime/sequence.cc runtime/session.cc
  runtime/session_moves.cc runtime/sessions.cc runtime/shared.cc runtime/ticket.cc runtime/transfer.cc
  runtime/state/disk.cc runtime/state/durable_session.cc runtime/state/handover.cc
  runtime/state/manifest.cc runtime/state/saved.cc runtime/state/session_folder.cc
  runtime/state/state_dir.cc runtime/state/tensor_files.cc)
target_link_libraries(tensord_runtime
  PUBLIC tensord_graph tensord_log absl::inlined_vector
  PRIVATE tensord_cpu tensord_cuda tensord_formats absl::synchronization Boost::headers
  nlohmann_json::nlohmann_json OpenSSL::Crypto)
target_include_directories(tensord_runtime SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

file(GLOB onnx_sources CONFIGURE_DEPENDS onnx/*.cc onnx/ops/*.cc)
add_library(tensord_onnx ${onnx_sources})
target_link_libraries(tensord_onnx PUBLIC tensord_proto tensord_runtime PRIVATE Boost::headers)

add_library(tensord_flags flags.cc)
target_compile_definitions(tensord_flags PUBLIC TENSORD_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensord_flags PRIVATE tensord_proto tensord_runtime CLI11::CLI11)

add_library(tensord_handlers
  handlers/call.cc handlers/compute.cc handlers/describe.cc handlers/graph_codec.cc
  handlers/job_codec.cc handlers/models.cc handlers/sessions.cc handlers/transfer.cc
  handlers/inference/grpc.cc handlers/inference/inference.cc handlers/inference/json_reader.cc
  handlers/inference/json_request.cc handlers/inference/json_tensor.cc
  handlers/inference/metadata.cc handlers/inference/rest.cc)
target_link_libraries(tensord_handlers
  PUBLIC tensord_onnx
  PRIVATE tensord_flags nlohmann_json::nlohmann_json OpenSSL::Crypto)

add_executable(tensord
  main.cc telemetry/library_logs.cc telemetry/metrics.cc transport/auth.cc transport/connections.cc
  transport/dispatcher.cc transport/intake.cc transport/listener.cc transport/rpc_server.cc
  transport/stalls.cc transport/http_server.cc transport/http_socket.cc
  transport/rest_connection.cc transport/rest_server.cc)
target_link_libraries(tensord PRIVATE
  tensord_handlers tensord_flags Boost::headers gRPC::grpc++_reflection OpenSSL::SSL
  PkgConfig::prometheus)

# These are slow to compile and need not be fast. Not -O0: the linker keeps one copy of each inline
# function for the whole program, and it might keep theirs.
file(GLOB onnx_formulas onnx/ops/*.cc)
set_source_files_properties(${onnx_formulas}
  flags.cc runtime/state/manifest.cc telemetry/log.cc transport/http_server.cc
  PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)
