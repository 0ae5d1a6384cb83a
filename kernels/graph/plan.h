// Everything that running a graph needs, for one set of input types.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/graph/fuse.h"
#include "kernels/graph/graph.h"
#include "kernels/graph/simplify.h"

namespace tensord {

// Buffers live in numbered slots. Where a Fused or an Output names a term, here it names a slot.
struct Plan {
  struct Slot {
    DType dtype;
    int64_t count;

    size_t bytes() const { return static_cast<size_t>(count) * SizeOf(dtype); }
  };

  struct Input {
    size_t index;
    int slot;
    // The dtype that a scalar is converted to, and the node to blame if it does not fit, or -1.
    DType dtype;
    int node;
  };

  struct Constant {
    int slot;
    // Null for an operand of the graph, which all the graph's plans share and none pays for.
    BufferPtr own;
    size_t node = 0;
    size_t operand = 0;

    // On the host.
    const BufferPtr& In(const Graph& graph) const {
      return own != nullptr ? own : std::get<Tensor>(graph.nodes[node].operands[operand]).buffer();
    }
  };

  struct Step : Fused {
    // Slots that nothing needs afterwards.
    std::vector<int> frees;
    // One of them that can take the result, unless its buffer turns out to be shared.
    std::optional<int> overwrites;
  };

  std::vector<Slot> slots;
  std::vector<Input> inputs;
  std::vector<Constant> constants;
  // Steps that FoldConstants runs once, ahead of all others.
  std::vector<Step> folded_steps;
  std::vector<Step> steps;
  std::vector<Output> outputs;
  // Terms::measures
  bool measures = false;

  // The most memory that its tensors hold at once, inputs included.
  size_t peak_bytes = 0;
  // About how many operations on one element a run takes.
  double work = 0;

  size_t BytesOf(int slot) const { return slots[slot].bytes(); }

  // About how much memory the plan itself holds.
  size_t Footprint() const;
};

// Whose memory a graph input is in.
enum class Tenure {
  // The run's own, as a tensor that came with the request is.
  kOwned,
  // Paid for already, and the run may write over it.
  kGiven,
  // Paid for already, and needed afterwards.
  kBorrowed,
};

// The most memory that a run has to find, with one of `inputs` per graph input.
size_t PeakBytes(const Plan& plan, std::span<const Tenure> inputs);

// There is one of `inputs` per graph input. Takes about linear time, and needs no device.
absl::StatusOr<Plan> MakePlan(const Graph& graph, std::span<const InputType> inputs,
                              const PlanOptions& options = {});

// The plan as a Graphviz picture.
std::string ToDot(const Graph& graph, const Plan& plan);

}  // namespace tensord
