add_library(tensord_cli
  arguments.cc command_line.cc compute_commands.cc connect.cc healthz.cc results.cc
  server_commands.cc session_commands.cc work.cc)
target_compile_definitions(tensord_cli PRIVATE TENSORD_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensord_cli PUBLIC tensord::client tensord_formats
  PRIVATE Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(tensorctl main.cc)
target_link_libraries(tensorctl PRIVATE tensord_cli)
