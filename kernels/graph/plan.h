// Everything that running one segment needs, on one device and for one set of input types.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "kernels/graph/lower.h"

namespace tensord {

// Each slot holds one buffer during a run. Several values may take turns in it.
struct Plan {
  struct Slot {
    size_t bytes;
    // A single element that a GPU's kernels take as an argument, and so is not uploaded.
    bool stays_on_host = false;
  };

  struct Input : Term::Input {
    SlotId slot;
    // The dtype that a scalar is converted to, and the node to blame if it does not fit.
    DType dtype;
    int node;
    // Whether a step writes over it, so that it must have no other owner by then.
    bool is_overwritten = false;
  };

  struct Precondition {
    SlotId slot;
    DType dtype;
    Requirement requirement;
    int node;
  };

  struct Constant {
    SlotId slot;
    // Null for an operand of the graph, which all the graph's plans share and none pays for.
    BufferPtr own;
    size_t node = 0;
    size_t operand = 0;

    // On the host.
    const BufferPtr& In(const Graph& graph) const {
      return own != nullptr ? own : std::get<Tensor>(graph.nodes[node].operands[operand]).buffer();
    }
  };

  struct Step {
    using SlotList = absl::InlinedVector<SlotId, 4>;

    // Steps with equal kernels share one, as the turns of an unrolled loop do.
    std::shared_ptr<const Executable> executable;
    // By the kernel's inputs and outputs.
    SlotList reads;
    SlotList writes;
    std::optional<SlotId> workspace;
    // Which of the plan's statuses is its own.
    std::optional<size_t> status;
    // The slots that get a buffer before it runs, and those that lose theirs afterwards.
    SlotList allocates;
    SlotList frees;
    // The graph's nodes that it serves, in order.
    std::vector<int> nodes;
  };

  struct Status {
    Diagnosis diagnosis;
    int node;
  };

  struct Output {
    SlotId slot;
    TensorType type;
    std::optional<View> view;
    // The input that it is, or is a view of.
    std::optional<size_t> input;
  };

  IdVector<SlotId, Slot> slots;
  std::vector<Input> inputs;
  std::vector<Precondition> preconditions;
  std::vector<Constant> constants;
  // Steps that FoldConstants runs once, ahead of all others.
  std::vector<Step> folded_steps;
  std::vector<Step> steps;
  // The first step that writes over a replaced input. It allocates for all that follow, and none of
  // them has a status.
  std::optional<size_t> commit;
  std::vector<Status> statuses;
  std::vector<Output> outputs;

  // The most that a run holds at once of the device's memory, without inputs that are paid for.
  size_t peak_bytes = 0;
  // About how many operations on one element a run takes.
  double work = 0;
  // About how much memory the executables hold.
  size_t prepared_bytes = 0;

  size_t status_bytes() const { return statuses.size() * sizeof(uint64_t); }
  // About how much memory the plan itself holds.
  size_t Footprint() const;
};

// Lowers, fuses, schedules and assigns slots, in about linear time. The graph is a segment of a
// Program, with one of `inputs` for each of its own. The device only prepares the kernels.
absl::StatusOr<Plan> MakePlan(const Graph& graph, std::span<const InputType> inputs, Device& device,
                              const PlanOptions& options = {});

// The plan as a Graphviz picture.
std::string ToDot(const Graph& graph, const Plan& plan);

}  // namespace tensord
