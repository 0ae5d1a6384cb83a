set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# There are no modules, and looking for them would preprocess every file twice.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Only the CPU kernels gain from -O3, and ask for it themselves.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # With the project's path left out of ccache's keys, a clone in another folder has the same ones.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

# A multiply-add that the compiler fused would round differently from the two ops.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers)
# Sanitizers make GCC warn of faults that are not there, as in libstdc++'s <regex>.
if(TENSORD_WERROR AND NOT TENSORD_SANITIZE)
  add_compile_options(-Werror)
endif()

# A bundle puts its libraries in lib/ beside bin/. Unlike RUNPATH, RPATH holds for theirs too.
set(CMAKE_BUILD_RPATH "$ORIGIN/../lib")
add_link_options(LINKER:--disable-new-dtags LINKER:--as-needed)
# Conda's libraries find each other. CUDA's are among them, and RPATH would hide the emulator's.
if(EXISTS "${CMAKE_PREFIX_PATH}/conda-meta")
  add_link_options(LINKER:--enable-new-dtags)
endif()
