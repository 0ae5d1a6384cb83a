// Lowers a graph to primitives, simplifying as it goes.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"
#include "kernels/core/kernel.h"
#include "kernels/graph/graph.h"

namespace tensord {

// All that planning may know of a graph input.
struct InputType {
  TensorType tensor;
  // A scalar, of which `tensor` gives the default dtype. Its value is not part of the plan.
  bool weak = false;
  // Scalar::IntegersThatHoldIt
  uint8_t held_by = 0;
  // An optional operand of an eager call that is left out.
  bool absent = false;
  // Whether its buffer outlives the run, so that a result may be a view of it.
  bool resident = false;
  std::optional<View> view;
};

// At least what planning takes for a node, an input or an output.
inline constexpr size_t kPlanningBytesPerValue = 1024;

struct PlanOptions {
  // Device::sorted_at_once
  int64_t sorted_at_once = 1024;
  // A result of more bytes that only rearranges a resident input stays a view.
  size_t views_above = SIZE_MAX;
  // For an eager op whose first plan `measures`: what that found. Its other outputs are now the
  // last inputs.
  std::optional<int64_t> measured;
  // Told now and then how much memory the planning will soon take. Its failure ends the planning.
  std::function<absl::Status(size_t bytes)> on_growth;
};

// A flat run of elements, and where they come from.
struct Term {
  // A check has no elements.
  enum class Source { kInput, kConstant, kPositions, kComputed, kCheck };

  struct Operand {
    int term;
    Layout layout;  // Collapsed, except a Matmul's.
    bool operator==(const Operand&) const = default;
  };

  Source source = Source::kComputed;
  DType dtype = DType::kBool;
  int64_t count = 0;
  // The node that first asked for it, or -1.
  int node = -1;

  // Of an input, its index; a scalar has a term for each dtype it is converted to. Of a check, the
  // index of its requirement. Of a copy that must stay one, a number of its own above 0.
  size_t index = 0;
  // kConstant
  BufferPtr constant;
  // kComputed. Only a Map has an opcode, and only a Scatter may have a base.
  Primitive primitive;
  Opcode opcode = Opcode::kCast;
  int base = -1;
  std::vector<Operand> operands;

  size_t bytes() const { return static_cast<size_t>(count) * SizeOf(dtype); }
  bool is_map() const {
    return source == Source::kComputed && std::holds_alternative<Map>(primitive);
  }
  bool is_copy() const { return is_map() && index > 0; }
};

// A result: all of a term in order, or a view of it.
struct Output {
  int term;
  TensorType type;
  std::optional<View> view;
};

// Every term comes after its operands. Some may be dead.
struct Terms {
  std::vector<Term> terms;
  std::vector<Requirement> requirements;
  std::vector<Output> outputs;
  // Whether the outputs are not yet the results, but a count that their shape depends on and what
  // was computed on the way to it.
  bool measures = false;

  // Whether the operand reads all of its term, in order.
  bool IsWhole(const Term::Operand& operand) const {
    return operand.layout.IsContiguous() && operand.layout.offset == 0 &&
           operand.layout.shape[0] == terms[operand.term].count;
  }
};

// Constants up to this size are compared by content, and computed while planning.
inline constexpr size_t kSmallConstantBytes = 1024;

// Checks dtypes and shapes. Drops no-ops, merges views and harmless cast chains, and shares common
// subexpressions. It does no algebra, so that every result keeps its bits.
absl::StatusOr<Terms> Simplify(const Graph& graph, std::span<const InputType> inputs,
                               const PlanOptions& options);

}  // namespace tensord
