find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# The tests' own code need not be fast, and there is a lot of it to compile.
add_compile_options(-O1)

set(TENSORD_INTEGRATION_TESTS * CACHE STRING "Which tests/integration/NAME_test.cc to build")

add_library(tensord_testing
  support/calls.cc support/common.cc support/device_test.cc support/program.cc support/reference.cc
  support/server.cc)
target_link_libraries(tensord_testing PUBLIC tensord::client tensord_cpu tensord_stubs GTest::gmock)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*_test.cc)
if(NOT CUDAToolkit_FOUND)
  list(FILTER unit_sources EXCLUDE REGEX "/(cuda|nvrtc)[^/]*$")
endif()
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE tensord_runtime tensord_graph tensord_cuda tensord_proto)

add_executable(integration_tests)
foreach(name IN LISTS TENSORD_INTEGRATION_TESTS)
  file(GLOB sources CONFIGURE_DEPENDS integration/${name}_test.cc)
  if(NOT sources)
    message(FATAL_ERROR "There is no tests/integration/${name}_test.cc")
  endif()
  target_sources(integration_tests PRIVATE ${sources})
endforeach()
add_dependencies(integration_tests tensord)

foreach(target unit_tests integration_tests)
  target_link_libraries(${target} PRIVATE tensord_testing GTest::gtest_main)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endforeach()

add_subdirectory(fuzz)

if(CUDAToolkit_FOUND)
  add_subdirectory(support/emulator)
  add_dependencies(integration_tests emulator)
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
# `./dev test --quick` leaves these out: they take long, or need more tools than the build does.
set(slow_python_tests
  bundle client/against_numpy client/connections client/dask client/interruptions client/lazy client/programs
  client/restarts client/saving client/search client/sessions client/views client/wrappers container
  cpp_package deploy/.* inference.* languages onnx_ops op_accuracy op_range op_shortcuts op_sizes
  packages preload process retries security state/.* tidy)
list(JOIN slow_python_tests | slow_python_tests)

function(add_python_test name)
  add_test(NAME Python.${name} COMMAND ${TENSORD_PYTHON} -m pytest -q -rs ${ARGN}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/python)
  set_tests_properties(Python.${name} PROPERTIES ENVIRONMENT TENSORD_BUILD=${PROJECT_BINARY_DIR})
  # These take longer than the C++ tests. Started last, they would leave the other cores idle.
  set_tests_properties(Python.${name} PROPERTIES COST 10)
  if(name MATCHES "^(${slow_python_tests})$")
    set_tests_properties(Python.${name} PROPERTIES LABELS slow)
  endif()
  if(NOT EXISTS ${TENSORD_PYTHON})
    set_tests_properties(Python.${name} PROPERTIES DISABLED TRUE)
  endif()
endfunction()

file(GLOB_RECURSE python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/python
  python/test_*.py)
foreach(file IN LISTS python_tests)
  string(REGEX REPLACE "test_(.*)\\.py" "\\1" name ${file})
  if(name MATCHES "^op(s$|_)")
    # The emulator's share spends its time compiling kernels, so it starts first and runs beside the rest.
    add_python_test(${name}/emulator ${file} -k emulator)
    # Pytest exits with 5 if a file has no such share.
    set_tests_properties(Python.${name}/emulator PROPERTIES COST 100 TIMEOUT 7200 SKIP_RETURN_CODE 5)
    add_python_test(${name} ${file} -k "not emulator")
  else()
    add_python_test(${name} ${file})
  endif()
endforeach()
