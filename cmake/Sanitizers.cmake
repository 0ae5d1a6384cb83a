add_compile_options(-fsanitize=${TENSORD_SANITIZE} -fno-sanitize-recover=all -O1 -g1
  -fno-omit-frame-pointer -DTENSORD_SANITIZED $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
add_link_options(-fsanitize=${TENSORD_SANITIZE})

add_library(sanitizer_setup OBJECT tests/support/sanitizer_setup.cc)
set_target_properties(sanitizer_setup PROPERTIES POSITION_INDEPENDENT_CODE ON)
link_libraries($<TARGET_OBJECTS:sanitizer_setup>)
