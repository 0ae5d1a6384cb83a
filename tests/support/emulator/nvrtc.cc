// The emulator's libnvrtc. It has the real NVRTC compile each kernel, so that its errors show, and
// then builds the same source with the host's compiler. The "cubin" is that library's path.
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <nvrtc.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/cuda/codegen.h"
#include "tests/support/emulator/hooks.h"

// Calls the real library's function.
#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RealLibrary(), #name))

namespace {

namespace fs = std::filesystem;

void* RealLibrary() {
  static void* const kLibrary = dlopen(REAL_NVRTC, RTLD_NOW | RTLD_LOCAL);
  return kLibrary;
}

// No standard header is in reach, as in NVRTC, and a misaligned load traps, as on a GPU.
constexpr const char* kHostCommand =
    "'" HOST_COMPILER
    "' -std=c++20 -O1 -shared -fPIC -nostdinc -nostdlib -I. -include prelude.h "
    "-ffp-contract=off -fsanitize=alignment -fsanitize-undefined-trap-on-error "
    "-fno-gnu-unique kernel.cc -o kernel.so -Wl,--no-as-needed '" BOOST_CONTEXT "' -lm -lc";

std::string Contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)
  nvrtcProgram real = nullptr;
  std::map<std::string, std::string> files;
  std::string log;
  std::string library;

  bool BuildForHost() {
    const fs::path folder = fmt::format("{}.{}", library, syscall(SYS_gettid));
    for (const auto& [name, text] : files) {
      fs::create_directories((folder / name).parent_path());
      std::ofstream(folder / name) << text;
    }
    const std::string command = fmt::format("cd '{}' && {} 2>log", folder.string(), kHostCommand);
    const bool built = std::system(command.c_str()) == 0;
    log = Contents(folder / "log");
    if (built) fs::rename(folder / "kernel.so", library);
    fs::remove_all(folder);
    return built;
  }
};

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs)(count); }

nvrtcResult nvrtcGetSupportedArchs(int* known) { return REAL(nvrtcGetSupportedArchs)(known); }

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int header_count, const char* const* headers,
                               const char* const* header_names) {
  *program = new _nvrtcProgram;
  auto& files = (*program)->files;
  files["prelude.h"] = Contents(PRELUDE);
  files["kernel.cc"] = fmt::format("{}EMULATOR_EXPORT({})\n", source, tensord::cuda::kKernelName);
  for (int i = 0; i < header_count; ++i) files[header_names[i]] = headers[i];
  return REAL(nvrtcCreateProgram)(&(*program)->real, source, name, header_count, headers,
                                  header_names);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  emulator::SlowCall("compile");
  if (emulator::Setting("EMULATOR_NO_BUILTINS", 0) != 0) {
    return NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
  }
  // The cache outlives this build, so the key names both compilers too.
  std::string key = fmt::format("{} {} {}", COMPILER_VERSIONS, kHostCommand,
                                fmt::join(options, options + count, " "));
  for (const auto& file : program->files) key += file.second;
  program->library = fmt::format("{}/{:x}.so", KERNEL_CACHE, std::hash<std::string>()(key));
  // `./dev test` removes the kernels that have gone unused for longest.
  std::error_code missing;
  fs::last_write_time(program->library, fs::file_time_type::clock::now(), missing);
  if (!missing) return NVRTC_SUCCESS;

  const nvrtcResult result = REAL(nvrtcCompileProgram)(program->real, count, options);
  if (result == NVRTC_SUCCESS) return program->BuildForHost() ? result : NVRTC_ERROR_COMPILATION;
  size_t size = 0;
  REAL(nvrtcGetProgramLogSize)(program->real, &size);
  program->log.resize(size);
  REAL(nvrtcGetProgramLog)(program->real, program->log.data());
  return result;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  *size = program->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  std::memcpy(log, program->log.c_str(), program->log.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->library.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::memcpy(cubin, program->library.c_str(), program->library.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  const nvrtcResult result = REAL(nvrtcDestroyProgram)(&(*program)->real);
  delete *program;
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
