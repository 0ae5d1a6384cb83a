// Lowers a graph to primitives, simplifying as it goes.
#pragma once

#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"
#include "kernels/core/map_program.h"
#include "kernels/graph/graph.h"

namespace tensord {

// All that planning may know of a graph input.
struct InputType {
  TensorType tensor;
  // A scalar, of which `tensor` gives the default dtype. Its value is not part of the plan.
  bool weak = false;
};

// A flat run of elements, and where they come from.
struct Term {
  enum class Source { kInput, kConstant, kMap };

  struct Operand {
    int term;
    Layout layout;  // Collapsed.
    bool operator==(const Operand&) const = default;
  };

  Source source = Source::kMap;
  DType dtype = DType::kBool;
  int64_t count = 0;
  // The node that first asked for it, or -1.
  int node = -1;

  // kInput. A scalar input has a term for each dtype it is converted to.
  size_t input = 0;
  // kConstant
  BufferPtr constant;
  // kMap
  Opcode opcode = Opcode::kCast;
  std::vector<Operand> operands;

  size_t bytes() const { return static_cast<size_t>(count) * SizeOf(dtype); }
};

// A result: all of a term, in order.
struct Output {
  int term;
  TensorType type;
};

// Every term comes after its operands. Some may be dead.
struct Terms {
  std::vector<Term> terms;
  std::vector<Output> outputs;

  // Whether the operand reads all of its term, in order.
  bool IsWhole(const Term::Operand& operand) const {
    return operand.layout.IsContiguous() && operand.layout.shape[0] == terms[operand.term].count;
  }
};

// Constants up to this size are compared by content, and computed while planning.
inline constexpr size_t kSmallConstantBytes = 1024;

// Checks dtypes and shapes. Drops no-ops, merges views and harmless cast chains, and shares common
// subexpressions. It does no algebra, so that every result keeps its bits.
absl::StatusOr<Terms> Simplify(const Graph& graph, std::span<const InputType> inputs);

}  // namespace tensord
