add_library(tensord_client
  cpp/client.cc cpp/connection.cc cpp/graph_builder.cc cpp/lease.cc cpp/parse_graph.cc
  cpp/pipeline.cc cpp/request.cc cpp/residents.cc cpp/session.cc)
add_library(tensord::client ALIAS tensord_client)
target_include_directories(tensord_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp>)
target_compile_features(tensord_client PUBLIC cxx_std_20)
target_link_libraries(tensord_client PUBLIC tensord_proto)

add_subdirectory(cli)

add_executable(sample_client examples/sample_client.cc)
target_link_libraries(sample_client PRIVATE tensord::client)
