#include "kernels/cuda/codegen.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include <fmt/format.h>

#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {
namespace {

constexpr size_t kLoadBytes = 16;
// Each is copied once per lane, and 64 inlined sines take NVRTC over ten seconds.
constexpr int kMaxInlinedBulky = 6;
// Axis's division by multiplication holds below this.
constexpr int64_t kSmallCount = int64_t{1} << 31;

std::string_view TypeName(DType dtype) {
  constexpr std::array<std::string_view, kDTypeCount> kNames = {
      "bool",     "int8_t",  "int16_t",  "int32_t", "int64_t", "uint8_t",   "uint16_t",  "uint32_t",
      "uint64_t", "Float16", "BFloat16", "float",   "double",  "Complex64", "Complex128"};
  return kNames[static_cast<size_t>(dtype)];
}

bool IsBulky(const Instruction& instruction) {
  constexpr std::array kSlim = {Opcode::kCast, Opcode::kAdd, Opcode::kSubtract, Opcode::kMultiply};
  return std::find(kSlim.begin(), kSlim.end(), instruction.opcode) == kSlim.end();
}

std::string FunctionName(const Instruction& instruction, bool inline_all) {
  if (instruction.opcode == Opcode::kCast) {
    return fmt::format("CastTo<{}>", TypeName(instruction.dtype));
  }
#define TENSORD_NAME(name) #name,
  constexpr std::array<std::string_view, kOpcodeCount> kNames = {
      "", TENSORD_MATH_OPCODES(TENSORD_NAME)};
#undef TENSORD_NAME
  return fmt::format("{}<math::{}>",
                     inline_all || !IsBulky(instruction) ? "math::Apply" : "ApplyOutOfLine",
                     kNames[static_cast<size_t>(instruction.opcode)]);
}

template <class T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

Axis MakeAxis(int64_t extent, int64_t stride) {
  if (extent >= kSmallCount) return {extent, stride, 0, 0};
  const auto divisor = static_cast<uint64_t>(extent);
  const auto shift = static_cast<uint32_t>(std::bit_width(divisor - 1));
  const uint64_t multiplier = (((uint64_t{1} << shift) - divisor) << 32) / divisor + 1;
  return {extent, stride, static_cast<uint32_t>(multiplier), shift};
}

std::string_view AccessName(const Layout& layout, int64_t lanes) {
  const bool packs_stay_in_a_row = layout.shape.size() == 1 || layout.shape.back() % lanes == 0;
  const bool rows_are_aligned = std::all_of(layout.strides.begin(), layout.strides.end() - 1,
                                            [&](int64_t stride) { return stride % lanes == 0; });
  if (packs_stay_in_a_row && layout.strides.back() == 0) return "kSplat";
  if (packs_stay_in_a_row && layout.strides.back() == 1 && rows_are_aligned) return "kVector";
  return "kGather";
}

// Appends the input's argument, and returns its type.
std::string PassInput(const MapInput& input, const Buffer& buffer, int64_t lanes, Launch& launch) {
  if (buffer.on_host()) {
    launch.arguments.emplace_back(reinterpret_cast<const char*>(buffer.data()), buffer.size());
    return fmt::format("Immediate<{}>", TypeName(input.dtype));
  }
  const Layout& layout = input.layout;
  std::string& argument = launch.arguments.emplace_back(BytesOf(buffer.data()));
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    argument += BytesOf(MakeAxis(layout.shape[axis], layout.strides[axis]));
  }
  return fmt::format("Strided<{}, {}, Access::{}>", TypeName(input.dtype), layout.shape.size(),
                     AccessName(layout, lanes));
}

std::string ProgramAsLambda(const MapProgram& program) {
  std::vector<std::string> parameters;
  for (const MapInput& input : program.inputs) {
    parameters.push_back(fmt::format("{} r{}", TypeName(input.dtype), parameters.size()));
  }
  const bool inline_all = std::count_if(program.instructions.begin(), program.instructions.end(),
                                        IsBulky) <= kMaxInlinedBulky;
  std::string body;
  size_t reg = program.inputs.size();
  for (const Instruction& instruction : program.instructions) {
    body +=
        fmt::format("    const auto r{} = {}(r{});\n", reg++, FunctionName(instruction, inline_all),
                    fmt::join(instruction.operands, ", r"));
  }
  return fmt::format("[]({}) {{\n{}    return r{};\n  }}", fmt::join(parameters, ", "), body,
                     reg - 1);
}

}  // namespace

Launch GenerateMap(const MapProgram& program, std::span<const Buffer* const> inputs,
                   const Buffer& output) {
  const auto lanes = static_cast<int64_t>(kLoadBytes / program.widest_element());
  const bool small = program.count < kSmallCount;
  Launch launch;
  launch.blocks = static_cast<uint32_t>((program.count - 1) / (lanes * kBlockThreads) + 1);
  launch.arguments = {BytesOf(output.data()), small ? BytesOf(static_cast<uint32_t>(program.count))
                                                    : BytesOf(program.count)};
  std::string parameters;
  std::string names;
  for (size_t i = 0; i < inputs.size(); ++i) {
    parameters += fmt::format(",\n    const {} in{}",
                              PassInput(program.inputs[i], *inputs[i], lanes, launch), i);
    names += fmt::format(", in{}", i);
  }
  launch.source = fmt::format(
      "#include \"kernels/cuda/map_kernel.h\"\n"
      "using namespace tensord;\n"
      "using namespace tensord::cuda;\n"
      "extern \"C\" __global__ void __launch_bounds__(kBlockThreads) {}(\n"
      "    {}* out, {} count{}) {{\n"
      "  Map<{}>(out, count, {}{});\n"
      "}}\n",
      kKernelName, TypeName(program.result_dtype()), small ? "uint32_t" : "uint64_t", parameters,
      lanes, ProgramAsLambda(program), names);
  return launch;
}

}  // namespace tensord::cuda
