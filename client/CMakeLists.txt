add_library(tensord_client
  cpp/client.cc cpp/connection.cc cpp/graph_builder.cc cpp/lease.cc cpp/parse_graph.cc
  cpp/pipeline.cc cpp/request.cc cpp/session.cc)
add_library(tensord::client ALIAS tensord_client)
target_include_directories(tensord_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp>)
target_compile_features(tensord_client PUBLIC cxx_std_20)
target_link_libraries(tensord_client PUBLIC tensord_proto)

add_library(tensord_cli
  cli/arguments.cc cli/command_line.cc cli/compute_commands.cc cli/connect.cc cli/format.cc
  cli/healthz.cc cli/server_commands.cc cli/session_commands.cc)
target_compile_definitions(tensord_cli PRIVATE TENSORD_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensord_cli PUBLIC tensord::client tensord_formats
  PRIVATE Boost::headers CLI11::CLI11 yaml-cpp)

add_executable(tensorctl cli/main.cc)
target_link_libraries(tensorctl PRIVATE tensord_cli)

add_executable(sample_client examples/sample_client.cc)
target_link_libraries(sample_client PRIVATE tensord::client)
