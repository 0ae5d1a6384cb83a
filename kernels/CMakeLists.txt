add_library(tensord_core
  core/buffer.cc core/dtype.cc core/errors.cc core/files.cc core/kernel.cc core/layout.cc core/memory.cc
  core/scalar.cc core/shape.cc core/tensor.cc)
target_include_directories(tensord_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(tensord_core PUBLIC absl::statusor absl::strings absl::cord fmt::fmt)

file(GLOB ops_sources CONFIGURE_DEPENDS ops/*.cc)
add_library(tensord_ops ${ops_sources})
target_link_libraries(tensord_ops PUBLIC tensord_core absl::int128 absl::flat_hash_map)

add_library(tensord_graph
  graph/assign.cc graph/dot.cc graph/execute.cc graph/frame.cc graph/fuse.cc graph/fuse_rows.cc
  graph/graph.cc graph/infer.cc graph/input.cc graph/lower.cc graph/plan.cc graph/program.cc graph/schedule.cc)
target_link_libraries(tensord_graph PUBLIC tensord_ops absl::flat_hash_set)

file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cc)
if(TENSORD_SANITIZE STREQUAL thread)
  list(FILTER cpu_sources EXCLUDE REGEX "/thread_team.cc$")
  list(APPEND cpu_sources ${PROJECT_SOURCE_DIR}/tests/support/plain_thread_team.cc)
endif()
add_library(tensord_cpu ${cpu_sources})
target_link_libraries(tensord_cpu PUBLIC tensord_core
  PRIVATE hwy::hwy hwy::hwy_contrib PkgConfig::openblas PkgConfig::sleef TBB::tbb
  ${DNNL_LIBRARY} gomp)
# Kernels write over inputs of other types, and nothing reads the floating-point flags or errno.
# Unless a short loop is aligned, its speed depends on where the linker happens to put it.
target_compile_options(tensord_cpu PRIVATE
  -O3 -fno-strict-aliasing -fno-trapping-math -fno-math-errno -falign-functions=64 -falign-loops=32)

add_subdirectory(cuda)
add_subdirectory(formats)
