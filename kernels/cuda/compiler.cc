#include "kernels/cuda/compiler.h"

#include <filesystem>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <dlfcn.h>
#include <fmt/ranges.h>

#include "kernels/core/errors.h"

namespace tensord::cuda {
namespace {

// Every op rounds as IEEE 754 says, so that fusing changes no bit.
std::vector<std::string> OptionsFor(int architecture) {
  return {
    fmt::format("--gpu-architecture=sm_{}", architecture),
#if CUDA_VERSION >= 13000
        "--no-cache",  // NVRTC would keep a second copy of each kernel, in the home folder.
#endif
        "--std=c++20", "--device-as-default-execution-space", "--fmad=false", "--ftz=false",
        "--prec-div=true", "--prec-sqrt=true"
  };
}

}  // namespace

absl::StatusOr<std::string> Compile(const Nvrtc& nvrtc, const std::string& source,
                                    int architecture) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : DeviceHeaders()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  nvrtcResult result =
      nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu",
                               static_cast<int>(names.size()), texts.data(), names.data());
  if (result != NVRTC_SUCCESS) {
    return Error(Reason::kUnspecified, "{} from NVRTC", nvrtc.nvrtcGetErrorString(result));
  }
  const absl::Cleanup destroy = [&] { nvrtc.nvrtcDestroyProgram(&program); };

  const std::vector<std::string> options = OptionsFor(architecture);
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  result = nvrtc.nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    nvrtc.nvrtcGetProgramLogSize(program, &size);
    std::vector<char> log(size + 1);
    nvrtc.nvrtcGetProgramLog(program, log.data());
    return Error(Reason::kUnspecified, "{} for sm_{}: {}", nvrtc.nvrtcGetErrorString(result),
                 architecture, log.data());
  }
  nvrtc.nvrtcGetCUBINSize(program, &size);
  std::string cubin(size, '\0');
  nvrtc.nvrtcGetCUBIN(program, cubin.data());
  return cubin;
}

std::string Fingerprint(const Nvrtc& nvrtc, int architecture) {
  int major = 0;
  int minor = 0;
  nvrtc.nvrtcVersion(&major, &minor);
  // That version leaves out the patch level, so the library's file stands for it.
  Dl_info library{.dli_fname = ""};
  dladdr(reinterpret_cast<void*>(nvrtc.nvrtcVersion), &library);
  std::error_code ignored;
  std::string text = fmt::format(
      "NVRTC {}.{}, {} bytes, {}\n{}\n", major, minor,
      std::filesystem::file_size(library.dli_fname, ignored),
      std::filesystem::last_write_time(library.dli_fname, ignored).time_since_epoch().count(),
      fmt::join(OptionsFor(architecture), " "));
  for (const Header& header : DeviceHeaders()) {
    text += fmt::format("{}\n{}\n", header.name, header.text);
  }
  return text;
}

}  // namespace tensord::cuda
