add_compile_options(-fsanitize=${TENSORD_SANITIZE} -fno-sanitize-recover=all -O1 -g1
  -fno-omit-frame-pointer -DTENSORD_SANITIZED $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
add_link_options(-fsanitize=${TENSORD_SANITIZE})
# The kernels ask for -O3, which is very slow to compile with sanitizers. Without SHELL:, CMake would
# drop this as a repeat of the -O1 above.
cmake_language(DEFER CALL target_compile_options tensord_cpu PRIVATE SHELL:-O1)
if(TENSORD_SANITIZE STREQUAL thread)
  # Protobuf's headers would add members that its library lacks, so only libstdc++ is told of TSan.
  add_compile_options(-U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1 -Wno-tsan)
endif()

add_library(sanitizer_setup OBJECT tests/support/sanitizer_setup.cc)
set_target_properties(sanitizer_setup PROPERTIES POSITION_INDEPENDENT_CODE ON)
link_libraries($<TARGET_OBJECTS:sanitizer_setup>)
