if(CUDAToolkit_FOUND)
  set(device_headers kernels/cuda/accumulate_kernel.h kernels/cuda/byte_matmul_kernel.h
    kernels/core/elements.h kernels/core/complex_math.h kernels/core/real_math.h
    kernels/core/scalar_math.h kernels/core/tiles.h kernels/cuda/map_kernel.h kernels/cuda/tile_kernels.h
    kernels/cuda/network_kernels.h kernels/cuda/radix_kernel.h)
  list(JOIN device_headers "," header_names)
  list(TRANSFORM device_headers PREPEND ${PROJECT_SOURCE_DIR}/)
  add_custom_command(OUTPUT device_headers.cc
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DHEADERS=${header_names}
            -DOUTPUT=device_headers.cc -P ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake
    DEPENDS ${device_headers} ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake)
  add_library(tensord_cuda
    api.cc blas.cc codegen.cc compiler.cc context.cc cuda_device.cc disk_cache.cc fft.cc gpu.cc
    kernel_cache.cc pinned_blocks.cc solver.cc stream.cc device_headers.cc)
  target_link_libraries(tensord_cuda PRIVATE Boost::headers OpenSSL::Crypto Threads::Threads)
  target_include_directories(tensord_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
else()
  add_library(tensord_cuda no_cuda.cc)
endif()
target_link_libraries(tensord_cuda PUBLIC tensord_core PRIVATE ${CMAKE_DL_LIBS})
