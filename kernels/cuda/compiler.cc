#include "kernels/cuda/compiler.h"

#include <array>
#include <vector>

#include <absl/cleanup/cleanup.h>

#include "kernels/core/errors.h"

namespace tensord::cuda {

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

  // Every op rounds as IEEE 754 says, so that fusing changes no bit.
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options = {
      target.c_str(),    "--std=c++20", "--device-as-default-execution-space",
      "--fmad=false",    "--ftz=false", "--prec-div=true",
      "--prec-sqrt=true"};
  result = nvrtc.nvrtcCompileProgram(program, options.size(), options.data());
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

}  // namespace tensord::cuda
