#include "kernels/cuda/codegen.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <string_view>
#include <utility>

#include <fmt/ranges.h>

#include "kernels/cuda/byte_matmul_kernel.h"
#include "kernels/cuda/network_kernels.h"
#include "kernels/cuda/radix_kernel.h"
#include "kernels/cuda/tile_kernels.h"

namespace tensord::cuda {
namespace {

constexpr size_t kLoadBytes = 16;
// A lane of a byte still takes a register for each input, and index arithmetic for each gather.
constexpr int64_t kFewLanes = 4;
constexpr int64_t kMostLoadedElements = 128;
// Each is copied once per lane, and 64 inlined sines take NVRTC over ten seconds.
constexpr int kMaxInlinedBulky = 6;
// Axis's division by multiplication holds below this.
constexpr int64_t kSmallCount = int64_t{1} << 31;

std::string_view TypeName(DType dtype) {
  constexpr std::array<std::string_view, kDTypeCount + 1> kNames = {
      "bool",     "int8_t",    "int16_t",    "int32_t",   "int64_t",  "uint8_t",
      "uint16_t", "uint32_t",  "uint64_t",   "Float16",   "BFloat16", "float",
      "double",   "Complex64", "Complex128", "WideRecord"};
  return kNames[static_cast<size_t>(dtype)];
}

bool IsBulky(const MapProgram& program, const Instruction& instruction) {
  using enum Opcode;
  const Opcode opcode = instruction.opcode;
  return opcode >= kFirstHeavyOpcode || opcode == kDivide || opcode == kSqrt ||
         ((opcode == kAbs || opcode == kSign) &&
          IsComplex(program.dtype_of(instruction.operands[0])));
}

// A map's instructions count again for each stage that reads it.
int CountBulky(const std::vector<Stage>& stages) {
  std::vector<int> in_source;  // By stage.
  int total = 0;
  for (const Stage& stage : stages) {
    int count = 0;
    for (const Instruction& instruction : stage.program.instructions) {
      count += IsBulky(stage.program, instruction) ? 1 : 0;
    }
    for (const MapInput& input : stage.program.inputs) {
      if (input.source == MapInput::Source::kStage) count += in_source[input.index];
    }
    const bool runs_anew = std::holds_alternative<Map>(stage.primitive) &&
                           &stage != &stages.back() &&
                           stage.program.count == stages.back().program.count;
    in_source.push_back(runs_anew ? count : 0);
    total += runs_anew ? 0 : count;
  }
  return total;
}

std::string_view NameOf(Opcode opcode) {
#define TENSORD_NAME(name) "math::" #name,
  constexpr std::array<std::string_view, kOpcodeCount> kNames = {
      "CastTo", "Gather", "Where", TENSORD_MATH_OPCODES(TENSORD_NAME)};
#undef TENSORD_NAME
  return kNames[static_cast<size_t>(opcode)];
}

std::string FunctionName(const Instruction& instruction, bool out_of_line) {
  const std::string_view name = NameOf(instruction.opcode);
  if (instruction.opcode == Opcode::kCast)
    return fmt::format("{}<{}>", name, TypeName(instruction.dtype));
  if (!name.starts_with("math::")) return std::string(name);
  return fmt::format("{}<{}>", out_of_line ? "ApplyOutOfLine" : "math::Apply", name);
}

std::string ProgramAsLambda(const MapProgram& program, bool inline_all) {
  std::vector<size_t> inputs(program.inputs.size());
  std::iota(inputs.begin(), inputs.end(), 0);
  std::string body;
  size_t reg = inputs.size();
  for (const Instruction& instruction : program.instructions) {
    body += fmt::format("      const {} r{} = {}(r{});\n", TypeName(instruction.dtype), reg++,
                        FunctionName(instruction, !inline_all && IsBulky(program, instruction)),
                        fmt::join(instruction.operands, ", r"));
  }
  return fmt::format("[](auto r{}) {{\n{}      return r{};\n    }}", fmt::join(inputs, ", auto r"),
                     body, reg - 1);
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

// A Strided, a Table or a Positions. The first two have an address in place of the offset.
std::string BytesOfWalk(const Layout& layout) {
  std::string bytes = BytesOf(layout.offset);
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    bytes += BytesOf(MakeAxis(layout.shape[axis], layout.strides[axis]));
  }
  return bytes;
}

// How a source is read: in packs of `lanes`, which may or may not start at multiples of that.
struct Reading {
  int64_t lanes;
  bool aligned;
};

std::string_view AccessName(const Layout& layout, Reading reading) {
  if (layout.IsUniform()) return "kSplat";
  const int64_t lanes = reading.lanes;
  if (layout.IsContiguous()) {
    return lanes == 1 || (reading.aligned && layout.offset % lanes == 0) ? "kVector" : "kShifted";
  }
  if (!reading.aligned || (layout.shape.size() > 1 && layout.shape.back() % lanes != 0))
    return "kGather";
  const bool rows_are_aligned = layout.offset % lanes == 0 &&
                                std::all_of(layout.strides.begin(), layout.strides.end() - 1,
                                            [&](int64_t stride) { return stride % lanes == 0; });
  if (layout.strides.back() == 0) return "kSplat";
  return layout.strides.back() == 1 && rows_are_aligned ? "kVector" : "kGather";
}

// 16 bytes of the widest dtype, where that saves loads and fits in registers.
int64_t LanesOf(const Stage& stage) {
  const auto lanes = static_cast<int64_t>(kLoadBytes / stage.program.widest_element());
  int64_t loaded = 0;
  bool gathers = !stage.operands.empty();
  for (const MapInput& input : stage.program.inputs) {
    const std::string_view access = AccessName(input.layout, {lanes, true});
    loaded += access == "kSplat" ? 1 : lanes;
    gathers |= access == "kGather" || access == "kShifted";
  }
  return gathers || loaded > kMostLoadedElements ? std::min(lanes, kFewLanes) : lanes;
}

bool HasSmallOffsets(const Layout& layout) {
  int64_t reach = 0;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    reach += std::abs(layout.strides[axis]) * (layout.shape[axis] - 1);
  }
  return reach < kSmallCount;
}

uint32_t BitsFor(int64_t count, uint32_t most) {
  return std::min<uint32_t>(std::bit_width(static_cast<uint64_t>(count - 1)), most);
}

// Whether sums of 32 bits give the result, and the matrices fill enough of a tile.
bool SuitsTensorCores(const Matmul& matmul, const MapInput& a, const MapInput& b) {
  constexpr int64_t kTermsThatNeverWrap = INT32_MAX / (255 * 255);
  const auto is_bytes = [](const MapInput& x) {
    return IsInteger(x.dtype) && SizeOf(x.dtype) == 1;
  };
  const int64_t k = a.layout.shape.back();
  return is_bytes(a) && is_bytes(b) && IsInteger(matmul.dtype) &&
         (SizeOf(matmul.dtype) <= 4 || k <= kTermsThatNeverWrap) &&
         a.layout.shape.end()[-2] * b.layout.shape.back() >= 32 * 32;
}

class Writer {
 public:
  explicit Writer(const Kernel& kernel)
      : stages_(kernel.stages),
        last_(stages_.back()),
        inputs_on_host_(kernel.inputs_on_host),
        inline_all_(CountBulky(stages_) <= kMaxInlinedBulky) {
    for (const Stage& stage : stages_) small_ &= stage.program.count < kSmallCount;
    if (const Reduce* reduce = kernel.reduction()) {
      Write(*reduce);
    } else {
      std::visit([&](const auto& primitive) { Write(primitive); }, last_.primitive);
    }
  }

  Code Finish() && {
    // Unless told that one block at a time will do, the assembler spills to fit a few more.
    const std::string_view bounds = stages_.size() > 1 ? "kBlockThreads, 1" : "kBlockThreads";
    code_.source = fmt::format(
        "#include \"kernels/cuda/{}\"\n"
        "using namespace tensord;\n"
        "using namespace tensord::cuda;\n"
        "using Index = {};\n"
        "extern \"C\" __global__ void __launch_bounds__({}) {}(\n    {}) {{\n{}}}\n",
        header_, small_ ? "uint32_t" : "uint64_t", bounds, kKernelName,
        fmt::join(parameters_, ",\n    "), body_);
    return std::move(code_);
  }

 private:
  using enum Code::Blank::Takes;

  void Write(const Map& /*map*/) {
    PassOutput(TypeName(last_.program.result_dtype()));
    const Reading reading = OnePackEach();
    Line("RunMap<{}>(out, count, {});", reading.lanes, SourceOf(last_, reading));
  }

  void Write(const Scatter& /*scatter*/) {
    PassOutput(TypeName(last_.program.result_dtype()));
    const Reading reading = OnePackEach();
    const std::string values = SourceOf(last_, reading);
    const std::string places = Pass(last_.operands[0], reading);
    Line("RunScatter<{}>(out, count, {}, {}, {});", reading.lanes, values, places,
         last_.operands.size() > 1 ? Pass(last_.operands[1], reading) : "Immediate<int64_t>{0}");
  }

  // The parts are a table, so that the source does not grow with them. They all get the same rank.
  void Write(const Concatenate& /*concatenate*/) {
    std::vector<MapInput> pairs = last_.operands;
    const std::string_view type = TypeName(pairs[0].dtype);
    const auto size = static_cast<int64_t>(SizeOf(pairs[0].dtype));
    const int64_t most_lanes = static_cast<int64_t>(kLoadBytes) / size;
    size_t rank = 1;
    for (const MapInput& x : pairs) rank = std::max(rank, x.layout.shape.size());
    bool vectors = true;
    for (MapInput& x : pairs) {
      x.layout = x.layout.WithAxesReplaced(0, 0, Shape(rank - x.layout.shape.size(), 1));
      vectors &= IsOnHost(x) || AccessName(x.layout, {most_lanes, true}) == "kVector";
      small_ &= ElementCount(x.layout.shape) < kSmallCount;
    }
    const int64_t lanes = vectors ? most_lanes : std::min(most_lanes, kFewLanes);

    PassOutput(type);
    const size_t room = std::bit_ceil(pairs.size() / 2);
    Pass(fmt::format("Parts<Part<{}, {}, Access::{}>, {}>", type, rank,
                     vectors ? "kVector" : "kGather", room),
         "parts", "");
    int64_t blocks = 0;
    for (size_t i = 0; i < 2 * room; i += 2) {
      const bool is_spare = i >= pairs.size();
      MapInput values = pairs[is_spare ? 0 : i];
      const int64_t offset = std::exchange(values.layout.offset, 0);
      const int64_t count = is_spare ? 0 : ElementCount(values.layout.shape);
      if (!is_spare && !IsOnHost(values)) LeaveBlank(kInputAddress, values.index, offset * size);
      code_.arguments += BytesOfWalk(values.layout) +
                         BytesOfWalk(pairs[is_spare ? 1 : i + 1].layout) + BytesOf(count) +
                         BytesOf(blocks);
      if (!is_spare && IsOnHost(values)) LeaveBlank(kInputValue, values.index, size);
      code_.arguments.append(std::max<size_t>(size, sizeof(int64_t)), '\0');
      blocks += DivideRoundingUp(count, lanes * kBlockThreads);
    }
    code_.blocks = {blocks};
    Line("RunConcatenate<{}, Index>(out, parts);", lanes);
  }

  void Write(const Accumulate& accumulate) {
    header_ = "accumulate_kernel.h";
    code_.longest_loop = accumulate.grouped ? accumulate.span.length : 0;
    PassOutput(TypeName(last_.program.result_dtype()));
    const Reading reading = PacksOf(1);
    Pass("Axis", "rows", BytesOf(MakeAxis(accumulate.span.length, 0)));
    Pass("Axis", "columns", BytesOf(MakeAxis(accumulate.span.inner, 0)));
    const std::string values = SourceOf(last_, reading);
    const std::string places = Pass(last_.operands[0], reading);
    Line("RunAccumulate<{}, {}>(out, count, rows, columns, {}, {}, {});",
         NameOf(accumulate.combine), accumulate.grouped, values, places,
         Pass(last_.operands[1], reading));
  }

  void Write(const Check& check) {
    PassAddress("uint64_t*", "status", kStatusAddress, 0);
    Pass("uint64_t", "limit", BytesOf(check.limit));
    const Reading reading = OnePackEach();
    Line("RunCheck<{}>(status, limit, count, {});", reading.lanes, SourceOf(last_, reading));
  }

  // Stages with a value for each row are computed in turn. The others stay functions, and run anew
  // for each stage that reads them, on inputs that are by then in cache.
  void Write(const Reduce& reduction) {
    const Reading reading = InTeams(reduction.span, /*packs_each=*/4);
    PassOutput(TypeName(last_.program.result_dtype()));
    for (size_t i = 0; i < stages_.size(); ++i) {
      const Stage& stage = stages_[i];
      const std::string_view type = TypeName(stage.program.result_dtype());
      if (const auto* reduce = std::get_if<Reduce>(&stage.primitive)) {
        const MapInput* mask = stage.mask();
        const std::string team =
            mask != nullptr ? fmt::format("team.If({})", Pass(*mask, {1, true})) : "team";
        Line("const Immediate<{0}> s{1}{{Reduced<{2}, {0}>({3}, {4})}};", type, i,
             NameOf(reduce->combine), team, SourceOf(stage, reading));
      } else if (stage.program.count == reduction.span.outer) {
        Line("const Immediate<{0}> s{1}{{OfRow<{0}>(team, {2})}};", type, i,
             SourceOf(stage, {1, true}));
      } else {
        Line("const auto s{} = {};", i, SourceOf(stage, reading));
        if (&stage == &last_) return Line("StoreRow(out, team, s{}, {});", i, reading.aligned);
      }
      if (!stage.output) continue;
      PassAddress(fmt::format("{}*", type), fmt::format("out{}", i), kOutputAddress, *stage.output);
      Line("if (team.leads()) out{0}[team.total] = s{0}.value;", i);
    }
    Line("if (team.leads()) out[team.total] = s{}.value;", stages_.size() - 1);
  }

  void Write(const Scan& scan) {
    const Reading reading = InTeams(scan.span, /*packs_each=*/4);
    const bool lists_ones = scan.gives == Scan::Gives::kPlacesOfOnes;
    const std::string_view type =
        TypeName(lists_ones ? DType::kInt64 : last_.program.result_dtype());
    const std::string_view combine = NameOf(scan.combine);
    const std::string total = fmt::format("Running<{}, {}>::Total", combine, type);
    const bool totals_only = scan.gives == Scan::Gives::kChunkTotals;
    PassOutput(totals_only ? total : type);
    const std::string elements = SourceOf(last_, reading);
    if (totals_only) {
      return Line("RunChunkTotals<{}, {}>(out, tiling, team, {});", combine, type, elements);
    }
    std::vector<std::string> totals;
    for (const MapInput& operand : last_.operands) totals.push_back(Pass(operand, {1, true}));
    if (totals.empty()) totals.push_back(fmt::format("Immediate<{}>{{}}", total));
    Line("RunScan<{}, {}>(out, tiling, team, {}, {}, {});", combine, lists_ones, elements,
         totals.front(), totals.back());
  }

  void Write(const Sort& sort) {
    if (sort.span.chunk > kSortedAtOnce) return WriteRadixSort(sort);
    const Reading reading = InTeams(sort.span, /*packs_each=*/1);
    PassOutput(TypeName(last_.program.result_dtype()));
    Pass("int", "keep", BytesOf(static_cast<int>(sort.keep)));
    Line("RunSort(out, tiling, team, keep, {});", SourceOf(last_, reading));
  }

  void WriteRadixSort(const Sort& sort) {
    // Enough to fill a GPU. A row's first tile adds up their counts while the others wait.
    constexpr int64_t kCountingBlocks = 512;
    const DType dtype = last_.program.result_dtype();
    const auto size = static_cast<int64_t>(SizeOf(dtype));
    const int64_t passes = size / (sort.indexed ? 2 : 1);
    const int64_t rows = sort.span.outer;
    RadixSort shape{sort.span.length, DivideRoundingUp(sort.span.length, RadixTile(size))};
    shape.tiles_per_part = DivideRoundingUp(shape.tiles, DivideRoundingUp(kCountingBlocks, rows));
    shape.parts = DivideRoundingUp(shape.tiles, shape.tiles_per_part);
    const auto reserve = [&](int64_t count, int64_t bytes) {
      const auto at = static_cast<int64_t>(code_.workspace_bytes);
      code_.workspace_bytes += DivideRoundingUp(count * bytes, kLoadBytes) * kLoadBytes;
      return at;
    };
    reserve(rows * shape.length, size);
    shape.reports_at = reserve(rows * shape.tiles * kDigits, sizeof(uint64_t));
    shape.counts_at = reserve(rows * shape.parts * passes * kDigits, sizeof(uint32_t));
    shape.tickets_at = reserve(passes, sizeof(uint32_t));
    code_.blocks = {rows * shape.parts};
    code_.blocks.resize(1 + passes, rows * shape.tiles);

    header_ = "radix_kernel.h";
    PassOutput(TypeName(dtype));
    PassAddress("char*", "workspace", kWorkspaceAddress, 0);
    Pass("RadixSort", "shape", BytesOf(shape));
    LeaveBlank(kLaunchNumber, 0, sizeof(int));
    Pass("int", "launch", BytesOf(0));
    const Reading reading{kRowLanes, rows == 1 || shape.length % kRowLanes == 0};
    Line("RadixSorter<{}, Index, {}>(out, workspace, shape).Run<{}>(launch, {}, {});", sort.indexed,
         TypeName(dtype), reading.lanes, SourceOf(last_, reading), reading.aligned);
  }

  void Write(const Merge& merge) {
    const std::string_view record = TypeName(last_.operands[0].dtype);
    const int64_t pieces = merge.span.chunks() * DivideRoundingUp(merge.keep, kMergedByAThread);
    code_.blocks = {DivideRoundingUp(merge.span.outer * pieces, kBlockThreads)};
    PassOutput(record);
    Pass("Span", "span", BytesOf(merge.span));
    Pass("int64_t", "keep", BytesOf(merge.keep));
    PassAddress(fmt::format("{}*", record), "in", kInputAddress, 0);
    Line("RunMerge(out, span, keep, in);");
  }

  void Write(const Matmul& matmul) {
    const MapInput& a = last_.operands[0];
    const MapInput& b = last_.operands[1];
    const bool of_bytes = SuitsTensorCores(matmul, a, b);
    const int64_t side = of_bytes ? kByteTileSide : kMatmulSide;
    const Shape& shape = a.layout.shape;
    const int64_t m = shape.end()[-2];
    code_.blocks = {ElementCount(shape) / (m * shape.back()) * DivideRoundingUp(m, side) *
                    DivideRoundingUp(b.layout.shape.back(), side)};
    small_ = false;
    PassOutput(TypeName(matmul.dtype));
    const std::string left = Pass(a, {1, false});
    const std::string right = Pass(b, {1, false});
    if (!of_bytes) return Line("RunMatmul(out, {}, {});", left, right);
    header_ = "byte_matmul_kernel.h";
    Line("RunByteMatmul<{}, {}>(out, {}, {});", a.layout.strides.back() == 1,
         b.layout.strides.back() == 1, left, right);
  }

  void Write(const Convolve& convolve) {
    const Layout& images = last_.operands[0].layout;
    const Shape& kernels = last_.operands[1].layout.shape;
    Convolution shape{images.shape[0], kernels[0], kernels[1], kernels[2], images.strides[2]};
    for (size_t i = 0; i < 3; ++i) {
      shape.axes[i] = {MakeAxis(convolve.extents[i], convolve.strides[i]),
                       MakeAxis(kernels[3 + i], convolve.dilations[i]), convolve.padding[i],
                       images.shape[3 + i], images.strides[3 + i]};
    }
    header_ = "network_kernels.h";
    small_ = std::max(shape.results(), shape.terms()) < kSmallCount;
    code_.blocks = {shape.blocks()};
    PassOutput(TypeName(convolve.dtype));
    Pass("Convolution", "shape", BytesOf(shape));
    const std::string image_starts = PassStarts(last_.operands[0], 2);
    Line("{}<Index>(out, shape, {}, {});", shape.is_tiled() ? "RunTiledConvolve" : "RunConvolve",
         image_starts, PassStarts(last_.operands[1], 1));
  }

  void Write(const Attend& attend) {
    const std::vector<MapInput>& operands = last_.operands;
    const Shape& queries = operands[0].layout.shape;
    const Shape& values = operands[2].layout.shape;
    Attention shape{queries.end()[-2], queries.back(), values.end()[-2],
                    values.back(),     attend.scale,   attend.causal ? 0 : values.end()[-2]};
    header_ = "network_kernels.h";
    small_ = false;
    code_.blocks = {ElementCount(queries) / (shape.queries * shape.depth) * shape.blocks_each()};
    code_.longest_loop = values.end()[-2] * std::max<int64_t>(shape.depth, 16);
    PassOutput(TypeName(Widened(operands[0].dtype)));
    std::vector<std::string> starts;
    for (const MapInput& operand : operands) {
      const std::vector<int64_t>& strides = operand.layout.strides;
      shape.strides[starts.size()] = {strides.end()[-2], strides.back()};
      starts.push_back(PassStarts(operand, std::ssize(queries) - 2));
    }
    if (starts.size() == 3) starts.emplace_back("Immediate<bool>{true}");
    Pass("Attention", "shape", BytesOf(shape));
    Line("RunAttend(out, shape, {});", fmt::join(starts, ", "));
  }

  // Libraries do all of these.
  void Write(const OneOf<Factor, Substitute, Fourier> auto& /*primitive*/) {}

  Reading OnePackEach() { return PacksOf(LanesOf(last_)); }

  Reading PacksOf(int64_t lanes) {
    const MapProgram& program = last_.program;
    code_.blocks = {DivideRoundingUp(program.count, lanes * kBlockThreads)};
    Pass("Index", "count",
         small_ ? BytesOf(static_cast<uint32_t>(program.count)) : BytesOf(program.count));
    return {lanes, true};
  }

  // The teams follow from the span alone, and so does the order of a sum.
  Reading InTeams(const Span& span, int64_t packs_each) {
    constexpr uint32_t kBlockBits = std::bit_width(kBlockThreads - 1);
    const int64_t lanes = span.inner == 1 ? kRowLanes : 1;
    const uint32_t column_bits = BitsFor(span.inner, 5);
    const uint32_t team_bits =
        BitsFor(DivideRoundingUp(span.chunk, lanes * packs_each), kBlockBits - column_bits);
    const int64_t across = DivideRoundingUp(span.inner, 1 << column_bits);
    const int64_t tiles = span.outer * span.chunks() * across;
    code_.blocks = {DivideRoundingUp(tiles, kBlockThreads >> (column_bits + team_bits))};
    Pass("Tiling", "tiling",
         BytesOf(Tiling{span, tiles, MakeAxis(across, 0), MakeAxis(span.chunks(), 0), column_bits,
                        team_bits}));
    Line("const Team<{}, Index> team(tiling);", lanes);
    return {lanes, span.outer == 1 || span.length % lanes == 0};
  }

  std::string SourceOf(const Stage& stage, Reading reading) {
    std::string loads;
    for (const MapInput& input : stage.program.inputs) {
      loads += fmt::format(", {}(lanes, first, valid)", Pass(input, reading));
    }
    return fmt::format(
        "[&](auto lanes, Index first, int valid) {{\n    return Compute({}{});\n  }}",
        ProgramAsLambda(stage.program, inline_all_), loads);
  }

  bool IsOnHost(const MapInput& input) const {
    return input.in_memory() && std::ranges::count(inputs_on_host_, input.index) > 0;
  }

  // Returns the name of the source.
  std::string Pass(const MapInput& input, Reading reading) {
    using enum MapInput::Source;
    if (input.source == kStage) return fmt::format("s{}", input.index);
    std::string name = fmt::format("in{}", parameters_.size());
    const std::string_view element = TypeName(input.dtype);
    const auto size = static_cast<int64_t>(SizeOf(input.dtype));
    if (IsOnHost(input)) {
      LeaveBlank(kInputValue, input.index, size);
      Pass(fmt::format("Immediate<{}>", element), name, std::string(size, '\0'));
      return name;
    }
    const Layout& layout = input.layout;
    if (input.in_memory()) LeaveBlank(kInputAddress, input.index, layout.offset * size);
    constexpr std::array kKinds = {"Strided", "Table", "Positions"};
    Pass(fmt::format("{}<{}, {}, {}, Access::{}>", kKinds[static_cast<int>(input.source)], element,
                     small_ && HasSmallOffsets(layout) ? "int32_t" : "int64_t", layout.shape.size(),
                     AccessName(layout, reading)),
         name, BytesOfWalk(layout));
    return name;
  }

  // A table with an element for each index of the operand's first axes: where that part starts.
  std::string PassStarts(MapInput operand, int64_t axes) {
    const Layout& whole = operand.layout;
    operand.layout = whole.WithAxesReplaced(axes, std::ssize(whole.shape), {}).Collapsed();
    operand.source = MapInput::Source::kTable;
    return Pass(operand, {1, false});
  }

  void Pass(std::string_view type, std::string_view name, const std::string& bytes) {
    parameters_.push_back(fmt::format("{} const {}", type, name));
    code_.starts.push_back(code_.arguments.size());
    code_.arguments += bytes;
  }

  // At the end of the arguments so far.
  void LeaveBlank(Code::Blank::Takes takes, int index, int64_t bytes) {
    code_.blanks.push_back({takes, index, code_.arguments.size(), bytes});
  }

  void PassAddress(std::string_view type, std::string_view name, Code::Blank::Takes takes,
                   int index) {
    LeaveBlank(takes, index, 0);
    Pass(type, name, BytesOf(uintptr_t{0}));
  }

  void PassOutput(std::string_view type) {
    PassAddress(fmt::format("{}*", type), "out", kOutputAddress, 0);
  }

  template <class... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    body_ += "  " + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  const std::vector<Stage>& stages_;
  const Stage& last_;
  const std::vector<int>& inputs_on_host_;
  std::string_view header_ = "tile_kernels.h";
  bool small_ = true;
  bool inline_all_;
  std::vector<std::string> parameters_;
  std::string body_;
  Code code_;
};

}  // namespace

std::string Code::ArgumentsFor(const Addresses& addresses, int launch) const {
  using enum Blank::Takes;
  std::string filled = arguments;
  for (const auto& [takes, index, at, bytes] : blanks) {
    if (takes == kInputValue || takes == kLaunchNumber) {
      const void* value = &launch;
      if (takes == kInputValue) value = addresses.inputs[index];
      std::memcpy(&filled[at], value, bytes);
      continue;
    }
    const void* address = addresses.status;
    if (takes == kInputAddress) address = addresses.inputs[index] + bytes;
    if (takes == kWorkspaceAddress) address = addresses.workspace;
    if (takes == kOutputAddress) address = addresses.outputs[index];
    std::memcpy(&filled[at], &address, sizeof address);
  }
  return filled;
}

// A block takes a row, and a large GPU has over a hundred multiprocessors, each with several
// blocks.
Abilities AbilitiesOfAGpu() {
  return {.sorted_at_once = kSortedAtOnce, .sorts_by_radix = true, .rows_at_once = 256};
}

Code Generate(const Kernel& kernel) { return Writer(kernel).Finish(); }

}  // namespace tensord::cuda
