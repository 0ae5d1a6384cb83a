# Stand-ins for CUDA's libraries, under their names, in a folder that only tests put on the path.
set(folder ${PROJECT_BINARY_DIR}/emulator)

add_library(emulated_driver SHARED driver.cc)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(emulated_cublas SHARED cublas.cc)
set_target_properties(emulated_cublas PROPERTIES
  OUTPUT_NAME cublas SOVERSION ${CUDAToolkit_VERSION_MAJOR})
target_link_libraries(emulated_cublas PRIVATE emulated_driver PkgConfig::openblas)

find_file(cusolver_header cusolver_common.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH REQUIRED)
file(STRINGS ${cusolver_header} major REGEX "define CUSOLVER_VER_MAJOR")
string(REGEX MATCH "[0-9]+" major "${major}")
add_library(emulated_cusolver SHARED cusolver.cc)
set_target_properties(emulated_cusolver PROPERTIES OUTPUT_NAME cusolver SOVERSION ${major})
target_link_libraries(emulated_cusolver PRIVATE emulated_driver PkgConfig::openblas)

# Compiling kernels takes most of the emulator's time, so all of a user's clones share them.
if("$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(kernel_cache $ENV{HOME}/.cache/tensord-dev/kernels)
else()
  set(kernel_cache $ENV{XDG_CACHE_HOME}/tensord-dev/kernels)
endif()

find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)
add_library(emulated_nvrtc SHARED nvrtc.cc)
set_target_properties(emulated_nvrtc PROPERTIES
  OUTPUT_NAME nvrtc SOVERSION ${CUDAToolkit_VERSION_MAJOR})
target_compile_definitions(emulated_nvrtc PRIVATE
  REAL_NVRTC="${CUDA_nvrtc_LIBRARY}" HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/prelude.h" KERNEL_CACHE="${kernel_cache}"
  COMPILER_VERSIONS="${CUDAToolkit_VERSION},${CMAKE_CXX_COMPILER_VERSION}"
  BOOST_CONTEXT="$<TARGET_FILE:Boost::context>")
target_link_libraries(emulated_nvrtc PRIVATE fmt::fmt)

# cuFFT's version is not the toolkit's.
find_file(CUFFT_HEADER cufft.h PATHS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED NO_DEFAULT_PATH)
file(STRINGS ${CUFFT_HEADER} cufft_version REGEX "define CUFFT_VER_MAJOR")
string(REGEX MATCH "[0-9]+" cufft_version "${cufft_version}")
add_library(emulated_cufft SHARED cufft.cc)
set_target_properties(emulated_cufft PROPERTIES OUTPUT_NAME cufft SOVERSION ${cufft_version})
target_link_libraries(emulated_cufft PRIVATE emulated_driver)

get_directory_property(libraries BUILDSYSTEM_TARGETS)
add_custom_target(emulator)
add_dependencies(emulator ${libraries})
foreach(target IN LISTS libraries)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
