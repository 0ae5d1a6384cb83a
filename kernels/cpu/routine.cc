#include "kernels/cpu/routine.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace tensord::cpu {
namespace {

constexpr size_t Index(DType dtype) { return static_cast<size_t>(dtype); }
constexpr size_t kFloat = Index(DType::kFloat32);

// What one kernel does. Its operands are the program's inputs and then the operations' results, by
// number.
struct Operation {
  VectorKernel kernel;
  Opcode opcode;
  // Of the last operand, and of the result.
  DType from;
  DType to;
  // Filled up with repeats.
  std::array<int, 3> in;
  int operand_count;
  // The kernel for one element of each operand but the first. It may be null.
  VectorKernel with_scalars = nullptr;
};

// Shorter rows are copied together into blocks, and so are those that would need padding.
int64_t CommonRow(const MapProgram& program) {
  int64_t row = 0;
  for (const MapInput& input : program.inputs) {
    if (input.layout.shape.size() > 1) row = std::gcd(row, input.layout.shape.back());
  }
  return row >= 256 && row % kLaneMultiple == 0 ? row : 0;
}

int64_t UsesOf(const MapProgram& program, int reg) {
  int64_t uses = 0;
  for (const Instruction& each : program.instructions)
    uses += std::ranges::count(each.operands, reg);
  return uses;
}

// Whether it is an input that has one element for each row, and one use.
bool IsScalarOfRow(const MapProgram& program, int64_t row, int reg) {
  if (row == 0 || reg >= std::ssize(program.inputs)) return false;
  const MapInput& input = program.inputs[reg];
  return input.source != MapInput::Source::kPositions && input.layout.shape.size() > 1 &&
         input.layout.strides.back() == 0 && UsesOf(program, reg) == 1;
}

// Whether two instructions compute exp(x - s) in float32 for such an s, as softmax does.
bool IsShiftedExp(const MapProgram& program, int64_t row, size_t first) {
  const std::span rest = std::span(program.instructions).subspan(first);
  const auto difference = static_cast<int>(program.inputs.size() + first);
  return rest.size() >= 2 && rest[0].opcode == Opcode::kSubtract &&
         rest[0].dtype == DType::kFloat32 && rest[1].opcode == Opcode::kExp &&
         rest[1].operands[0] == difference && IsScalarOfRow(program, row, rest[0].operands[1]) &&
         UsesOf(program, difference) == 1;
}

// How many instructions from `first` on compute float((double(x) - centre) * factor), as layer_norm
// does, or the same with no centre. It is 0 unless they do, and nothing else uses their steps.
size_t StandardizingFrom(const MapProgram& program, size_t first) {
  using enum Opcode;
  const std::span rest = std::span(program.instructions).subspan(first);
  if (rest.size() < 3 || rest[0].opcode != kCast || rest[0].dtype != DType::kFloat64 ||
      Widened(program.dtype_of(rest[0].operands[0])) != DType::kFloat32) {
    return 0;
  }
  const size_t last = rest[1].opcode == kSubtract ? 3 : 2;
  if (last == rest.size() || rest[last - 1].opcode != kMultiply || rest[last].opcode != kCast ||
      rest[last].dtype != DType::kFloat32) {
    return 0;
  }
  for (size_t i = 0; i < last; ++i) {
    const auto reg = static_cast<int>(program.inputs.size() + first + i);
    if (UsesOf(program, reg) != 1 || rest[i + 1].operands[0] != reg) return 0;
  }
  return last + 1;
}

// Half types are widened before, and rounded after, each op.
SmallVector<Operation> OperationsOf(const MapProgram& program, int64_t row_length,
                                    const VectorKernels& kernels) {
  const int input_count = static_cast<int>(program.inputs.size());
  SmallVector<Operation> operations;
  SmallVector<int> values;  // By register.
  for (int input = 0; input < input_count; ++input) values.push_back(input);
  const auto add = [&](VectorKernel kernel, Opcode opcode, DType from, DType to,
                       std::span<const int> in) {
    operations.push_back({kernel,
                          opcode,
                          from,
                          to,
                          {in[0], in[in.size() / 2], in.back()},
                          static_cast<int>(in.size())});
    return input_count + static_cast<int>(operations.size()) - 1;
  };
  const auto cast = [&](int value, DType from, DType to, bool to_odd = false) {
    if (from == to) return value;
    return add(to_odd ? kernels.round_to_odd[Index(from)] : kernels.cast[Index(from)][Index(to)],
               Opcode::kCast, from, to, {&value, 1});
  };

  for (size_t at = 0; at < program.instructions.size(); ++at) {
    const auto& [opcode, dtype, operands] = program.instructions[at];
    const DType given = program.dtype_of(operands.back());
    const VectorKernels::ByDType& row = kernels.math[static_cast<size_t>(opcode)];
    SmallVector<int> in;
    for (const int reg : operands) in.push_back(values[reg]);
    if (const size_t count = StandardizingFrom(program, at); count > 0) {
      in[0] = cast(in[0], given, DType::kFloat32);
      while (in.size() < count - 1) in.push_back(values[program.instructions[++at].operands[1]]);
      ++at;
      values.resize(values.size() + count, add(kernels.wide.standardize[count - 3],
                                               Opcode::kMultiply, dtype, DType::kFloat32, in));
      operations.back().with_scalars = kernels.wide.standardize_by_scalars[count - 3];
      continue;
    }
    if (kernels.shifted_exp != nullptr && IsShiftedExp(program, row_length, at)) {
      ++at;
      values.resize(values.size() + 2, add(nullptr, Opcode::kExp, dtype, dtype, in));
      operations.back().with_scalars = kernels.shifted_exp;
      continue;
    }
    if (opcode == Opcode::kGather || row[Index(given)] != nullptr) {
      values.push_back(add(row[Index(given)], opcode, given, dtype, in));
      if (Index(given) == kFloat) {
        operations.back().with_scalars = kernels.with_scalar[static_cast<size_t>(opcode)];
      }
      continue;
    }
    const DType from = Widened(given);
    const DType to = Widened(dtype);
    for (int& value : in) value = cast(value, given, from);
    const int wide = opcode == Opcode::kCast ? cast(in[0], from, to, /*to_odd=*/IsHalf(dtype))
                                             : add(row[Index(from)], opcode, from, to, in);
    values.push_back(cast(wide, to, dtype));
  }
  return operations;
}

// By value. A dead temporary's place is used again, which keeps them all in cache, but only for the
// same dtype: a chain writes a block's first elements before it has read the last.
SmallVector<int> PlacesFor(const SmallVector<Operation>& operations, int input_count,
                           int& place_count) {
  SmallVector<const Operation*> last_use(input_count + operations.size());
  for (const Operation& operation : operations) {
    for (const int value : operation.in) last_use[value] = &operation;
  }
  SmallVector<int> places;
  while (place_count < input_count) places.push_back(place_count++);
  SmallVector<std::pair<DType, int>> vacant;
  for (const Operation& operation : operations) {
    auto* const found = std::ranges::find(vacant, operation.to, &std::pair<DType, int>::first);
    const bool is_new = found == vacant.end() || &operation == &operations.back();
    places.push_back(is_new ? place_count++ : found->second);
    if (!is_new) vacant.erase(found);
    for (const int value : operation.in) {
      if (value < input_count || last_use[value] != &operation) continue;
      last_use[value] = nullptr;
      vacant.emplace_back(operations[value - input_count].to, places[value]);
    }
  }
  return places;
}

bool CanBeLinked(const Operation& operation, const LinkCodes& codes) {
  if (operation.opcode != Opcode::kCast) {
    return Index(operation.from) == kFloat &&
           codes.math[static_cast<size_t>(operation.opcode)][0] != nullptr;
  }
  return (Index(operation.to) == kFloat && codes.load[Index(operation.from)] != nullptr) ||
         (Index(operation.from) == kFloat && codes.store[Index(operation.to)] != nullptr);
}

}  // namespace

Routine::Routine(const MapProgram& program, const VectorKernels& kernels, bool should_stream)
    : row(CommonRow(program)) {
  const LinkCodes& codes = kernels.links;
  const int input_count = static_cast<int>(program.inputs.size());
  const SmallVector<Operation> operations = OperationsOf(program, row, kernels);
  const SmallVector<int> places = PlacesFor(operations, input_count, place_count);
  SmallVector<int> uses(places.size());
  for (const Operation& operation : operations) {
    for (const int value : std::span(operation.in).first(operation.operand_count)) ++uses[value];
  }

  int held = -1;  // The value in the chain's registers.
  for (size_t i = 0; i < operations.size(); ++i) {
    const auto& [kernel, opcode, from, to, in, operand_count, with_scalars] = operations[i];
    const int result = input_count + static_cast<int>(i);
    const bool is_output = i + 1 == operations.size();
    const bool goes_on = !is_output && CanBeLinked(operations[i + 1], codes);
    // One operation by itself is faster as a plain loop.
    const bool is_alone = held < 0 && !goes_on;
    if (is_alone || !CanBeLinked(operations[i], codes)) {
      const std::span others = std::span(in).last(operand_count - 1);
      const auto is_scalar = [&](int value) { return IsScalarOfRow(program, row, value); };
      const bool takes_scalars = with_scalars != nullptr && std::ranges::all_of(others, is_scalar);
      if (takes_scalars) scalars.insert(scalars.end(), others.begin(), others.end());
      invocations.push_back({takes_scalars ? with_scalars : kernel,
                             places[result],
                             {places[in[0]], places[in[1]], places[in[2]]}});
      continue;
    }
    if (held < 0) {
      held = in[0];
      invocations.push_back({.in = {places[held]},
                             .chain = codes.start[Index(from)],
                             .first_link = static_cast<int>(links.size())});
    } else if (held != in[0] && held != in[1]) {
      held = in[0];
      links.push_back({codes.load[Index(from)], places[held]});
    }
    if (opcode != Opcode::kCast) {
      const size_t side = held == in[0] ? 0 : 1;
      links.push_back({codes.math[static_cast<size_t>(opcode)][side], places[in[1 - side]]});
    }
    held = Index(to) == kFloat ? result : in[0];

    if (goes_on && held == result && uses[result] == 1 &&
        std::ranges::count(operations[i + 1].in, result) > 0) {
      continue;
    }
    streams = is_output && should_stream;
    links.push_back({(streams ? codes.stream : codes.store)[Index(to)], places[result], !goes_on});
    if (!goes_on) held = -1;
  }
}

}  // namespace tensord::cpu
