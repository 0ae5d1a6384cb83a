find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# The tests' own code need not be fast, and there is a lot of it to compile.
add_compile_options(-O1)

add_library(tensord_testing
  support/calls.cc support/device_test.cc support/program.cc support/reference.cc support/server.cc)
target_link_libraries(tensord_testing PUBLIC tensord::client tensord_cpu tensord_stubs GTest::gmock)

add_executable(unit_tests
  unit/admission_test.cc unit/cgroups_test.cc unit/large_index_test.cc unit/memory_test.cc
  unit/wire_test.cc)
target_link_libraries(unit_tests PRIVATE tensord_runtime tensord_cuda)

add_executable(integration_tests
  integration/accuracy_test.cc integration/arithmetic_test.cc integration/budget_test.cc
  integration/devices_test.cc integration/founding_test.cc integration/graph_builder_test.cc
  integration/graph_test.cc integration/known_faults_test.cc integration/lifecycle_test.cc
  integration/planner_test.cc integration/protocol_test.cc integration/refusal_test.cc
  integration/resident_test.cc integration/session_test.cc integration/stream_test.cc
  integration/tenant_test.cc integration/transfer_test.cc)
add_dependencies(integration_tests tensord)

foreach(target unit_tests integration_tests)
  target_link_libraries(${target} PRIVATE tensord_testing GTest::gtest_main)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endforeach()

add_subdirectory(fuzz)

if(CUDAToolkit_FOUND)
  add_subdirectory(support/emulator)
  add_dependencies(integration_tests emulated_cublas emulated_driver emulated_nvrtc)
  target_sources(unit_tests PRIVATE unit/nvrtc_test.cc)
  add_test(NAME LargeIndex.OnTheEmulator COMMAND unit_tests --gtest_filter=LargeIndex.OnCuda)
  set_tests_properties(LargeIndex.OnTheEmulator PROPERTIES
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/emulator
    FAIL_REGULAR_EXPRESSION SKIPPED)
endif()

# NumPy is the oracle for ops and for .npy files. `./dev test` makes this environment.
set(TENSORD_PYTHON ${PROJECT_SOURCE_DIR}/build/venv/bin/python CACHE FILEPATH
  "A Python that has tests/requirements.txt")
if(NOT EXISTS ${TENSORD_PYTHON})
  message(STATUS "No ${TENSORD_PYTHON}: the Python tests will be reported as not run")
endif()
function(add_python_test name)
  add_test(NAME Python.${name} COMMAND ${TENSORD_PYTHON} -m pytest -q -rs ${ARGN}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/python)
  set_tests_properties(Python.${name} PROPERTIES ENVIRONMENT TENSORD_BUILD=${PROJECT_BINARY_DIR})
  if(NOT EXISTS ${TENSORD_PYTHON})
    set_tests_properties(Python.${name} PROPERTIES DISABLED TRUE)
  endif()
endfunction()

file(GLOB_RECURSE python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/python
  python/test_*.py)
foreach(file IN LISTS python_tests)
  string(REGEX REPLACE "test_(.*)\\.py" "\\1" name ${file})
  if(name MATCHES "^op(s$|_)" AND NOT name STREQUAL op_shortcuts)
    # The emulator's share spends its time compiling kernels, so it starts first and runs beside the rest.
    add_python_test(${name}/emulator ${file} -k emulator)
    set_tests_properties(Python.${name}/emulator PROPERTIES COST 100 TIMEOUT 7200)
    add_python_test(${name} ${file} -k "not emulator")
  else()
    add_python_test(${name} ${file})
  endif()
endforeach()
