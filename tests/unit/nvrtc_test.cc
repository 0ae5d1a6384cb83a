// What the real NVRTC makes of generated kernels. It needs no GPU.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include "kernels/cuda/codegen.h"
#include "kernels/cuda/compiler.h"
#include "kernels/cuda/radix_kernel.h"
#include "kernels/cuda/tile_kernels.h"
#include "kernels/graph/fuse.h"
#include "kernels/graph/lower.h"
#include "tests/support/common.h"

namespace tensord::testing {
namespace {

using enum DType;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class Nvrtc : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    const absl::StatusOr<cuda::Nvrtc> loaded = cuda::Nvrtc::Load();
    if (!loaded.ok()) GTEST_SKIP() << loaded.status().message();
    nvrtc_ = *loaded;
    // The table's last step then gives the readable form of the same compilation.
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(nvrtc_.nvrtcGetCUBIN), &library);
    void* handle = dlopen(library.dli_fname, RTLD_NOW);
    nvrtc_.nvrtcGetCUBINSize =
        reinterpret_cast<decltype(&nvrtcGetPTXSize)>(dlsym(handle, "nvrtcGetPTXSize"));
    nvrtc_.nvrtcGetCUBIN = reinterpret_cast<decltype(&nvrtcGetPTX)>(dlsym(handle, "nvrtcGetPTX"));
    if (nvrtc_.nvrtcGetCUBIN == nullptr) GTEST_SKIP() << "the emulator is in NVRTC's place";
  }

  static std::string Source(const MapProgram& program) {
    return cuda::Generate({{{Map(), program}}}).source;
  }

  std::string Ptx(const MapProgram& program) {
    return Must(cuda::Compile(nvrtc_, Source(program), GetParam()));
  }

  // PTX does not show what the assembler spills, so that is told to fail instead.
  void FailOnSpills() {
    static decltype(&nvrtcCompileProgram) compile;
    compile = std::exchange(
        nvrtc_.nvrtcCompileProgram, [](nvrtcProgram program, int count, const char* const* given) {
          std::vector<const char*> options(given, given + count);
          options.push_back("--ptxas-options=--warn-on-spills");
          options.push_back("--ptxas-options=--warning-as-error");
          return compile(program, static_cast<int>(options.size()), options.data());
        });
  }

  cuda::Nvrtc nvrtc_;
};

MapProgram Dense(DType dtype, int inputs, std::vector<Instruction> instructions,
                 int64_t count = 1000) {
  return {std::vector<MapInput>(inputs, {dtype, Layout::RowMajor({count})}),
          std::move(instructions), count};
}

// Of each kernel of an op.
std::vector<std::string> SourcesOf(const char* op, const Attributes& attributes,
                                   const std::vector<TensorType>& types = {
                                       {kFloat32, {512, 4096}}}) {
  std::vector<InputType> inputs;
  inputs.reserve(types.size());
  for (const TensorType& type : types) inputs.emplace_back(TensorInput{type});
  const Graph graph =
      Must(Graph::OfOneOp(*Must(FindOp(op)), std::vector(inputs.size(), true), attributes));
  const Terms terms = Must(Lower(graph, inputs, cuda::AbilitiesOfAGpu()));
  std::vector<std::string> sources;
  for (const Fused& fused : Fuse(terms)) sources.push_back(cuda::Generate(fused.kernel).source);
  return sources;
}

TEST_P(Nvrtc, CompilesArithmeticAndEveryCastInEveryDType) {
  for (const DType dtype : kAllDTypes) {
    MapProgram program = Dense(dtype, 2, {});
    const auto append = [&](Opcode opcode, DType result, std::vector<int> others) {
      others.push_back(program.register_count() - 1);
      program.instructions.push_back({opcode, result, std::move(others)});
    };
    for (const Opcode opcode : {Opcode::kAdd, Opcode::kMultiply}) append(opcode, dtype, {0});
    if (dtype != kBool) append(Opcode::kSubtract, dtype, {0});
    if (IsInexact(dtype)) {
      append(Opcode::kDivide, dtype, {0});
      for (const Opcode opcode : {Opcode::kSin, Opcode::kCos, Opcode::kExp, Opcode::kTanh}) {
        append(opcode, dtype, {});
      }
    }
    for (const DType other : kAllDTypes) {
      append(Opcode::kCast, other, {});
      append(Opcode::kCast, dtype, {});
    }
    EXPECT_THAT(Ptx(program), HasSubstr(".entry tensord_kernel")) << NameOf(dtype);
  }
}

TEST_P(Nvrtc, LoadsAndStoresSixteenBytesAtATime) {
  for (const DType dtype :
       {kUint8, kInt16, kFloat16, kBFloat16, kFloat32, kFloat64, kComplex64, kComplex128}) {
    const std::string ptx = Ptx(Dense(dtype, 2, {{Opcode::kAdd, dtype, {0, 1}}}));
    EXPECT_THAT(ptx, ContainsRegex("ld\\.global\\.(v4\\..32|v2\\..64)")) << NameOf(dtype);
    EXPECT_THAT(ptx, ContainsRegex("st\\.global\\.(v4\\..32|v2\\..64)")) << NameOf(dtype);
    EXPECT_THAT(ptx, Not(HasSubstr(".local"))) << NameOf(dtype);
  }
}

TEST_P(Nvrtc, RowKernelsLoadSixteenBytesAndKeepToRegisters) {
  for (const char* op : {"softmax", "layer_norm", "argmax", "cumulative_sum"}) {
    const std::vector<std::string> sources = SourcesOf(op, {{"axis", 1}});
    ASSERT_EQ(sources.size(), 1) << op;
    const std::string ptx = Must(cuda::Compile(nvrtc_, sources[0], GetParam()));
    EXPECT_THAT(ptx, ContainsRegex("ld\\.global\\.v4\\..32")) << op;
    EXPECT_THAT(ptx, Not(HasSubstr(".local"))) << op;
  }
}

TEST_P(Nvrtc, CommonKernelsSpillNothing) {
  FailOnSpills();
  const std::vector<std::pair<const char*, Attributes>> calls = {
      {"sin", {}},
      {"tanh", {}},
      {"gelu", {}},
      {"cast", {{"dtype", kFloat16}}},
      {"tile", {{"repetitions", Ints{2, 2}}}},
      {"sum", {}},
      {"sum", {{"axis", 0}}},
      {"sum", {{"axis", 1}}},
      {"argmax", {}},
      {"softmax", {}},
      {"layer_norm", {}},
      {"cumulative_sum", {{"axis", 1}}},
      {"sort", {}}};
  for (const auto& [op, attributes] : calls) {
    for (const std::string& source : SourcesOf(op, attributes)) {
      const auto ptx = cuda::Compile(nvrtc_, source, GetParam());
      ASSERT_TRUE(ptx.ok()) << op << ": " << ptx.status();
      // CUDA's own sinf keeps an array there, for huge arguments.
      if (op == std::string_view("sin")) continue;
      EXPECT_THAT(*ptx, Not(HasSubstr(".local"))) << op;
    }
  }
}

TEST_P(Nvrtc, ConvolutionAndAttentionSpillNothing) {
  FailOnSpills();
  for (const auto& [op, arity] : {std::pair("conv", 2), std::pair("attention", 3)}) {
    const Graph graph = Must(Graph::OfOneOp(*Must(FindOp(op)), std::vector(arity, true), {}));
    const std::vector<InputType> inputs(arity, TensorInput{{kFloat32, {16, 8, 64, 64}}});
    for (const Fused& fused : Fuse(Must(Lower(graph, inputs, cuda::AbilitiesOfAGpu())))) {
      const auto ptx = cuda::Compile(nvrtc_, cuda::Generate(fused.kernel).source, GetParam());
      ASSERT_TRUE(ptx.ok()) << op << ": " << ptx.status();
      EXPECT_THAT(*ptx, HasSubstr("fma.rn.f32")) << op;
      EXPECT_THAT(*ptx, Not(HasSubstr(".local"))) << op;
    }
  }
}

TEST_P(Nvrtc, ChecksIndicesInOneKernelWithNoBarrier) {
  const std::vector<std::string> sources =
      SourcesOf("take", {{"axis", 0}}, {{kFloat32, {512, 4096}}, {kInt32, {100'000}}});
  const std::string ptx = Must(cuda::Compile(nvrtc_, sources.at(0), GetParam()));
  EXPECT_THAT(ptx, ContainsRegex("(atom|red)\\.global\\.max\\.u64"));
  EXPECT_THAT(ptx, Not(HasSubstr("bar.sync")));
}

TEST_P(Nvrtc, CompilesTheSortingOfWideRecords) {
  const Graph graph = Must(Graph::OfOneOp(*Must(FindOp("argsort")), {true}, {}));
  const std::vector<InputType> inputs = {TensorInput{{kFloat64, {2 * cuda::kSortedAtOnce}}}};
  for (const Fused& fused : Fuse(Must(Lower(graph, inputs, cuda::AbilitiesOfAGpu())))) {
    const std::string source = cuda::Generate(fused.kernel).source;
    EXPECT_THAT(source, HasSubstr("WideRecord"));
    EXPECT_THAT(Must(cuda::Compile(nvrtc_, source, GetParam())), Not(HasSubstr(".local")));
  }
}

TEST_P(Nvrtc, RowsOfOddLengthLoadSixteenBytes) {
  FailOnSpills();
  for (const int64_t rows : {16, 512}) {
    const std::string source = SourcesOf("softmax", {}, {{kFloat32, {rows, 50'257}}}).at(0);
    const std::string ptx = Must(cuda::Compile(nvrtc_, source, GetParam()));
    EXPECT_THAT(ptx, ContainsRegex("ld\\.global\\.v4\\..32")) << rows;
    EXPECT_THAT(ptx, Not(HasSubstr(".local"))) << rows;
  }
}

TEST_P(Nvrtc, MultipliesBytesOnTensorCores) {
  FailOnSpills();
  for (const auto& [left, right, types] :
       {std::tuple(kInt8, kInt8, "s8.s8"), std::tuple(kInt8, kUint8, "s8.u8"),
        std::tuple(kUint8, kInt8, "u8.s8"), std::tuple(kUint8, kUint8, "u8.u8")}) {
    const std::string source =
        SourcesOf("matmul", {{"dtype", kInt32}}, {{left, {512, 512}}, {right, {512, 512}}}).at(0);
    const std::string ptx = Must(cuda::Compile(nvrtc_, source, GetParam()));
    EXPECT_THAT(ptx, HasSubstr(std::string("mma.sync.aligned.m16n8k32.row.col.s32.") + types));
    EXPECT_THAT(ptx, ContainsRegex("ld\\.global\\.v4\\..32")) << types;
    EXPECT_THAT(ptx, Not(HasSubstr(".local"))) << types;
  }
}

TEST_P(Nvrtc, LeavesTensorCoresWhereTheyAreMissingOrWouldWrap) {
  const auto source = [](int64_t k, DType dtype) {
    return SourcesOf("matmul", {{"dtype", dtype}}, {{kUint8, {512, k}}, {kUint8, {k, 512}}}).at(0);
  };
  EXPECT_THAT(source(33'025, kInt64), HasSubstr("RunByteMatmul"));
  EXPECT_THAT(source(33'026, kInt64), HasSubstr("RunMatmul"));
  EXPECT_THAT(source(512, kFloat32), HasSubstr("RunMatmul"));
  EXPECT_THAT(Must(cuda::Compile(nvrtc_, source(512, kInt32), 75)), Not(HasSubstr("mma.sync")));
}

TEST_P(Nvrtc, SortsByRadixWithinRegistersAndSharedMemory) {
  FailOnSpills();
  for (const auto& [op, type] : {std::pair("sort", TensorType{kFloat32, {1 << 22}}),
                                 std::pair("sort", TensorType{kFloat64, {int64_t{1} << 31}}),
                                 std::pair("argsort", TensorType{kFloat32, {1 << 22}}),
                                 std::pair("argsort", TensorType{kFloat64, {1 << 22}})}) {
    const std::string ptx =
        Must(cuda::Compile(nvrtc_, SourcesOf(op, {}, {type}).at(0), GetParam()));
    // Other blocks must see a report at once, and all of it.
    EXPECT_THAT(ptx, ContainsRegex("ld\\.volatile\\.global\\..64")) << op;
    EXPECT_THAT(ptx, ContainsRegex("st\\.volatile\\.global\\..64")) << op;
    EXPECT_THAT(ptx, Not(HasSubstr(".local"))) << op;
  }
}

// The emulator finishes each block before the next, and so never finds a mere count.
TEST(RadixSort, ATileAddsUpCountsBackToTheNearestEnd) {
  using cuda::kDigits;
  using cuda::Report;
  std::vector<uint64_t> reports(5 * kDigits);
  reports[0] = Report::OfEnd(7, 1);
  reports[kDigits] = Report::OfEnd(7, uint64_t{1} << 40);
  reports[2 * kDigits] = Report::OfCount(7, 0);
  reports[3 * kDigits] = Report::OfCount(7, 4096);
  EXPECT_EQ(Report::LookBack(7, &reports[4 * kDigits]), (uint64_t{1} << 40) + 4096);
  EXPECT_LT(Report::OfEnd(6, uint64_t{1} << 40), Report::OfCount(7, 0))
      << "an old one is waited out";
}

TEST_P(Nvrtc, ConcatenatesFromATableInItsArguments) {
  FailOnSpills();
  const std::vector<std::string> sources =
      SourcesOf("concat", {{"axis", 1}}, std::vector(100, TensorType{kFloat32, {64, 64}}));
  ASSERT_EQ(sources.size(), 1);
  const std::string ptx = Must(cuda::Compile(nvrtc_, sources[0], GetParam()));
  EXPECT_THAT(ptx, ContainsRegex("ld(\\.global)?\\.v4\\..32"));
  EXPECT_THAT(ptx, ContainsRegex("st\\.global\\.v4\\..32"));
  EXPECT_THAT(ptx, Not(HasSubstr(".local")));
}

TEST_P(Nvrtc, ManyInputsOfBytesSpillNothing) {
  FailOnSpills();
  MapProgram sum = Dense(kUint8, 25, {}, 1020 * 1020);
  for (int i = 1; i < 25; ++i) {
    sum.instructions.push_back({Opcode::kAdd, kUint8, {i, i == 1 ? 0 : sum.register_count() - 1}});
  }
  EXPECT_THAT(Ptx(sum), Not(HasSubstr(".local")));
  for (int i = 0; i < 25; ++i)
    sum.inputs[i].layout = {{1020, 1020}, {1024, 1}, i / 5 * 1024 + i % 5};
  EXPECT_THAT(Ptx(sum), Not(HasSubstr(".local"))) << "a 5 x 5 stencil";
}

// A conversion would drop the sign of a NaN.
TEST_P(Nvrtc, TakesTheSignOfAHalfFromItsBits) {
  for (const DType dtype : {kFloat16, kBFloat16}) {
    EXPECT_THAT(
        Ptx(Dense(dtype, 2, {{Opcode::kCopySign, dtype, {0, 1}}, {Opcode::kSignBit, kBool, {2}}})),
        Not(HasSubstr("f32")));
  }
}

TEST_P(Nvrtc, RoundsEveryOpAndKeepsSubnormals) {
  const std::string ptx = Ptx(Dense(kFloat32, 3,
                                    {{Opcode::kMultiply, kFloat32, {0, 1}},
                                     {Opcode::kAdd, kFloat32, {3, 2}},
                                     {Opcode::kDivide, kFloat32, {4, 0}}}));
  // Without ".rn" the assembler would be free to fuse the first two.
  for (const char* instruction : {"mul.rn.f32", "add.rn.f32", "div.rn.f32"}) {
    EXPECT_THAT(ptx, HasSubstr(instruction));
  }
  EXPECT_THAT(ptx, Not(HasSubstr("fma")));
  EXPECT_THAT(ptx, Not(HasSubstr("ftz")));
}

TEST_P(Nvrtc, ConvertsHalvesInHardware) {
  EXPECT_THAT(Ptx(Dense(kFloat32, 1, {{Opcode::kCast, kFloat16, {0}}})),
              HasSubstr("cvt.rn.f16.f32"));
  EXPECT_THAT(Ptx(Dense(kFloat32, 1, {{Opcode::kCast, kBFloat16, {0}}})),
              HasSubstr("cvt.rn.bf16.f32"));
}

TEST_P(Nvrtc, ALongProgramCallsItsFunctionsAndAShortOneInlinesThem) {
  MapProgram program = Dense(kFloat16, 1, {{Opcode::kSin, kFloat16, {0}}});
  const std::string one = Ptx(program);
  EXPECT_THAT(one, Not(HasSubstr("ApplyOutOfLine")));
  for (int i = 1; i < MapProgram::kMaxInstructions; ++i) {
    program.instructions.push_back({Opcode::kSin, kFloat16, {i}});
  }
  EXPECT_LT(Ptx(program).size(), 8 * one.size());
}

TEST_P(Nvrtc, OnlyTheIndexWidthFollowsFromSizes) {
  const auto sine = [](int64_t count) {
    return Dense(kFloat32, 1, {{Opcode::kSin, kFloat32, {0}}}, count);
  };
  EXPECT_EQ(Source(sine(5)), Source(sine((int64_t{1} << 31) - 1)));
  EXPECT_THAT(Source(sine(5)), HasSubstr("Index = uint32_t"));
  EXPECT_THAT(Source(sine(int64_t{1} << 31)), HasSubstr("Index = uint64_t"));
}

TEST_P(Nvrtc, TheLargestKernelsArgumentsFit) {
  // 2^39 elements are more than any GPU holds, and no layout of them has more axes.
  Layout layout = Layout::RowMajor(Shape(39, 2));
  for (size_t axis = 0; axis < 39; axis += 2) layout.strides[axis] = 0;
  MapProgram program{
      std::vector<MapInput>(MapProgram::kMaxInputs, {kComplex128, layout}), {}, int64_t{1} << 39};
  program.instructions.push_back({Opcode::kAdd, kComplex128, {0, 1}});
  EXPECT_THAT(Ptx(program), HasSubstr(".entry tensord_kernel"));
}

INSTANTIATE_TEST_SUITE_P(, Nvrtc, ::testing::Values(80, 90),
                         [](const auto& info) { return "sm_" + std::to_string(info.param); });

}  // namespace
}  // namespace tensord::testing
