// A graph once it is lowered: flat runs of elements, and how each is computed from others.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "kernels/core/buffer.h"
#include "kernels/core/primitives.h"
#include "kernels/graph/ids.h"
#include "kernels/graph/input.h"
#include "kernels/ops/emitter.h"

namespace tensord {

// Constants up to this size are compared by content, and computed while planning.
inline constexpr size_t kSmallConstantBytes = 1024;

// The node of a term that none has asked for.
inline constexpr int kNoNode = -1;

struct Term {
  // A scalar has a term for each dtype that it is converted to.
  struct Input {
    size_t index;
    Home home;
    Ownership ownership;
  };
  struct Constant {
    BufferPtr buffer;
  };
  // In no memory: each element is the offset that its reader's layout gives it.
  struct Positions {};
  // One instruction of a map.
  struct Elementwise {
    Opcode opcode;
  };
  // A map that changes nothing, and yet has a buffer of its own.
  struct Copy {};
  // Any other primitive. The term is its first result, and the terms after it are the others.
  struct Application {
    Primitive primitive;
    int results = 1;
    std::optional<TermId> base;
    Diagnosis diagnosis;
  };
  struct OtherResult {
    TermId call;
  };

  struct Operand {
    TermId term;
    Layout layout;
    bool operator==(const Operand&) const = default;
  };

  std::variant<Input, Constant, Positions, Elementwise, Copy, Application, OtherResult> origin;
  DType dtype = DType::kBool;
  int64_t count = 0;
  std::vector<Operand> operands;
  // The node that first asked for it.
  int node = kNoNode;

  template <class Origin>
  const Origin* As() const {
    return std::get_if<Origin>(&origin);
  }
  bool Is(Opcode opcode) const {
    return As<Elementwise>() != nullptr && As<Elementwise>()->opcode == opcode;
  }
  bool is_map() const { return As<Elementwise>() != nullptr || As<Copy>() != nullptr; }
  size_t bytes() const { return static_cast<size_t>(count) * SizeOf(dtype); }
};

// Every term comes after its operands. Some may be dead.
struct Terms : IdVector<TermId, Term> {
  // All of a term in order, or a view of it.
  struct Output {
    TermId term;
    TensorType type;
    std::optional<View> view;
  };

  // What a scalar input must meet, so that the request can be refused before it runs.
  struct Precondition {
    TermId scalar;
    Requirement requirement;
    int node;
  };

  std::vector<Output> outputs;
  std::vector<Precondition> preconditions;

  // Whether the operand reads all of its term, in order.
  bool IsWhole(const Term::Operand& operand) const {
    return operand.layout.IsContiguous() && operand.layout.offset == 0 &&
           operand.layout.shape[0] == (*this)[operand.term].count;
  }
};

}  // namespace tensord
