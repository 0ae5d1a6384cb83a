add_library(tensord_client cpp/client.cc cpp/parse_graph.cc)
add_library(tensord::client ALIAS tensord_client)
target_include_directories(tensord_client PUBLIC cpp)
target_link_libraries(tensord_client PUBLIC tensord_proto)

add_library(tensord_cli cli/arguments.cc cli/commands.cc cli/files.cc cli/format.cc cli/npy.cc)
target_link_libraries(tensord_cli PUBLIC tensord::client PRIVATE yaml-cpp)

add_executable(tensorctl cli/main.cc)
target_compile_definitions(tensorctl PRIVATE TENSORD_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorctl PRIVATE tensord_cli CLI11::CLI11)

add_executable(sample_client examples/sample_client.cc)
target_link_libraries(sample_client PRIVATE tensord::client)
