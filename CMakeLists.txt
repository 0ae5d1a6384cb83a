cmake_minimum_required(VERSION 3.25)
project(tensord VERSION 0.1.0 LANGUAGES C CXX)

option(TENSORD_CUDA "Build the CUDA device if the toolkit is installed" ON)
option(TENSORD_WERROR "Treat warnings as errors" OFF)
option(BUILD_TESTING "Build the tests and the benchmark's programs" ON)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(kernels)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
