find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

find_package(absl CONFIG REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
# Debian's Protobuf has no config file.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED)
# Its CMake config on Debian also asks for OpenCL's headers.
find_library(DNNL_LIBRARY dnnl REQUIRED)
# Only its header.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
# Its CMake config on Debian also asks for its tools.
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(sleef REQUIRED IMPORTED_TARGET sleef)

if(TENSORD_CUDA)
  # Only its headers: the libraries are loaded at run time.
  find_package(CUDAToolkit 12.8 QUIET)
endif()
if(CUDAToolkit_FOUND)
  message(STATUS "CUDA ${CUDAToolkit_VERSION}: building the CUDA device")
else()
  message(STATUS "No CUDA toolkit (12.8 or later): building without the CUDA device")
endif()
