add_executable(fuzz_decoder decoder.cc)
target_link_libraries(fuzz_decoder PRIVATE tensord_proto)

add_executable(fuzz_graph graph.cc)
target_link_libraries(fuzz_graph PRIVATE tensord_graph tensord_cpu)

add_executable(fuzz_files files.cc)
target_link_libraries(fuzz_files PRIVATE tensord_formats)

add_executable(fuzz_onnx onnx.cc)
target_link_libraries(fuzz_onnx PRIVATE tensord_onnx)

add_executable(fuzz_rest rest.cc)
target_link_libraries(fuzz_rest PRIVATE tensord_handlers nlohmann_json::nlohmann_json)

add_library(fuzz_replay OBJECT replay.cc)
target_include_directories(fuzz_replay PRIVATE ${PROJECT_SOURCE_DIR})

foreach(name decoder graph files onnx rest)
  # Kept out of bin/, which is what gets bundled.
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
  if(TENSORD_SANITIZE MATCHES fuzzer)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz_${name} PRIVATE fuzz_replay)
    add_test(NAME Corpus.${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  endif()
endforeach()
