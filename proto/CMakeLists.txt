set(generated ${PROJECT_BINARY_DIR}/generated)
set(protoset ${PROJECT_BINARY_DIR}/share/tensord.protoset)
file(MAKE_DIRECTORY ${generated} ${PROJECT_BINARY_DIR}/share)

set(protos
  tensord/v1/tensor.proto tensord/v1/graph.proto tensord/v1/tensor_service.proto
  grpc/health/v1/health.proto)
foreach(proto IN LISTS protos)
  string(REPLACE .proto "" stem ${generated}/${proto})
  list(APPEND message_sources ${stem}.pb.cc)
  list(APPEND other_outputs ${stem}.pb.h ${stem}.grpc.pb.h ${stem}.grpc.pb.cc)
endforeach()

add_custom_command(OUTPUT ${message_sources} ${other_outputs} ${protoset}
  COMMAND protobuf::protoc -I . --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${protos}
  # For the benchmark's and the tests' Python programs.
  COMMAND protobuf::protoc -I . --include_imports --descriptor_set_out=${protoset} ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${protos})

# Others' formats and protocols, which are no part of our wire contract.
set(file_protos inference/inference.proto tensord/onnx/config.proto tensord/onnx/model.proto)
foreach(proto IN LISTS file_protos)
  string(REPLACE .proto "" stem ${generated}/${proto})
  list(APPEND file_sources ${stem}.pb.cc ${stem}.pb.h)
endforeach()
add_custom_command(OUTPUT ${file_sources}
  COMMAND protobuf::protoc -I . --cpp_out=${generated} ${file_protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${file_protos})

add_library(tensord_proto
  address.cc codec.cc onnx_file.cc wire_reader.cc wire_writer.cc ${message_sources} ${file_sources})
target_include_directories(tensord_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(tensord_proto PUBLIC tensord_core gRPC::grpc++ protobuf::libprotobuf)

# The generated services and stubs. The client library needs none.
add_library(tensord_stubs
  ${generated}/tensord/v1/tensor_service.grpc.pb.cc ${generated}/grpc/health/v1/health.grpc.pb.cc)
target_link_libraries(tensord_stubs PUBLIC tensord_proto)
# Nothing that is timed runs this code. Its copies of gRPC's inline functions are hidden, so that
# they do not take the place of the optimised ones in gRPC's library.
target_compile_options(tensord_stubs PRIVATE -O0 -fvisibility-inlines-hidden)
