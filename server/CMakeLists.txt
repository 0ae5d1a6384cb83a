add_executable(tensord
  describe.cc devices.cc graph_codec.cc main.cc operands.cc process.cc reply.cc rpc_server.cc
  service.cc settings.cc)
target_compile_definitions(tensord PRIVATE TENSORD_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensord PRIVATE
  tensord_graph tensord_cpu tensord_cuda tensord_stubs
  absl::synchronization Boost::headers CLI11::CLI11 gRPC::grpc++_reflection OpenSSL::Crypto spdlog::spdlog)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # A false alarm inside Asio's coroutine frames.
  target_compile_options(tensord PRIVATE -Wno-mismatched-new-delete)
endif()
