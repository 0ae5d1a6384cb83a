# Stand-ins for CUDA's two libraries, under their names, in a folder that only tests put on the path.
set(folder ${PROJECT_BINARY_DIR}/emulator)

add_library(emulated_driver SHARED driver.cc)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(emulated_nvrtc SHARED nvrtc.cc)
set_target_properties(emulated_nvrtc PROPERTIES
  OUTPUT_NAME nvrtc SOVERSION ${CUDAToolkit_VERSION_MAJOR})
target_compile_definitions(emulated_nvrtc PRIVATE
  REAL_NVRTC="${CUDA_nvrtc_LIBRARY}" HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/prelude.h" KERNEL_CACHE="${folder}/kernels")
target_link_libraries(emulated_nvrtc PRIVATE fmt::fmt)

foreach(target emulated_driver emulated_nvrtc)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
