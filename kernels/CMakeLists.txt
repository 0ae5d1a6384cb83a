add_library(tensord_core
  core/buffer.cc core/dtype.cc core/errors.cc core/files.cc core/layout.cc core/memory.cc
  core/scalar.cc core/shape.cc core/tensor.cc)
target_include_directories(tensord_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(tensord_core PUBLIC absl::statusor absl::strings absl::cord fmt::fmt)

add_library(tensord_formats formats/npy.cc formats/safetensors.cc formats/stored_tensor.cc)
target_link_libraries(tensord_formats PUBLIC tensord_core PRIVATE nlohmann_json::nlohmann_json)

add_library(tensord_ops
  ops/along.cc ops/creation.cc ops/elementwise.cc ops/expression.cc ops/indexing.cc ops/joining.cc
  ops/manipulation.cc ops/model.cc ops/op.cc ops/product.cc ops/reduction.cc ops/rules.cc
  ops/sorting.cc)
target_link_libraries(tensord_ops PUBLIC tensord_core absl::int128)

add_library(tensord_graph
  graph/dot.cc graph/execute.cc graph/fuse.cc graph/fuse_rows.cc graph/graph.cc graph/plan.cc
  graph/simplify.cc)
target_link_libraries(tensord_graph PUBLIC tensord_ops absl::flat_hash_map absl::flat_hash_set)

set(thread_team cpu/thread_team.cc)
if(TENSORD_SANITIZE STREQUAL thread)
  set(thread_team ${PROJECT_SOURCE_DIR}/tests/support/plain_thread_team.cc)
endif()
add_library(tensord_cpu
  cpu/cpu_device.cc cpu/interpreter.cc cpu/loops.cc cpu/map.cc cpu/matmul.cc cpu/reduce.cc
  cpu/routine.cc cpu/rows.cc cpu/sort.cc cpu/transpose.cc cpu/vector_kernels.cc cpu/walker.cc
  ${thread_team})
target_link_libraries(tensord_cpu PUBLIC tensord_core
  PRIVATE hwy::hwy hwy::hwy_contrib PkgConfig::openblas PkgConfig::sleef TBB::tbb)
# Kernels write over inputs of other types, and nothing reads the floating-point flags or errno.
target_compile_options(tensord_cpu PRIVATE
  -O3 -fno-strict-aliasing -fno-trapping-math -fno-math-errno)

if(CUDAToolkit_FOUND)
  set(device_headers
    kernels/core/elements.h kernels/core/complex_math.h kernels/core/scalar_math.h
    kernels/core/tiles.h kernels/cuda/map_kernel.h kernels/cuda/tile_kernels.h)
  list(JOIN device_headers "," header_names)
  list(TRANSFORM device_headers PREPEND ${PROJECT_SOURCE_DIR}/)
  add_custom_command(OUTPUT device_headers.cc
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DHEADERS=${header_names}
            -DOUTPUT=device_headers.cc -P ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake
    DEPENDS ${device_headers} ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake)
  add_library(tensord_cuda
    cuda/api.cc cuda/blas.cc cuda/codegen.cc cuda/compiler.cc cuda/context.cc cuda/cuda_device.cc
    cuda/stream.cc device_headers.cc)
  target_include_directories(tensord_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
else()
  add_library(tensord_cuda cuda/no_cuda.cc)
endif()
target_link_libraries(tensord_cuda PUBLIC tensord_core PRIVATE ${CMAKE_DL_LIBS})
