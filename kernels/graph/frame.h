// The values of one run of a program: its inputs, and what its segments pass on.
#pragma once

#include <variant>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "kernels/graph/execute.h"
#include "kernels/graph/program.h"

namespace tensord {

// For each segment in turn: plan it for `Types`, bind, execute and, unless it is the last, advance.
// Only the last may write over a session's tensor, so that until then the run has no effects.
class Frame {
 public:
  // The ownership is that of the whole run. The buffer is null until `Load` gives it.
  struct Held : TensorInput {
    BufferPtr buffer;
  };
  using Variable = std::variant<Held, Scalar, Extent>;

  // `program` and `device` outlive the frame.
  Frame(const Program& program, const Device& device, std::vector<Variable> inputs);

  size_t position() const { return position_; }
  bool is_last() const { return position_ + 1 == program_.segments.size(); }
  const Graph& graph() const { return segment().graph; }

  // Of the segment's inputs.
  std::vector<InputType> Types() const;

  // Slots that hold the plan's scalars. Fails if one does not fit its dtype or its use.
  absl::StatusOr<Slots> BindScalars(const Plan& plan) const;
  // Gives one of the program's inputs its elements.
  void Load(size_t input, BufferPtr buffer);
  // Adds the tensors, and lets go of those that no later segment needs.
  void BindTensors(const Plan& plan, Slots& slots);

  // Unless it is the last segment: where its outputs are wanted, and the taking of them.
  std::vector<Destination> Destinations() const;
  void Advance(const Plan& plan, Execution execution);

  // What it holds that is no session's, when a segment begins.
  size_t bytes_on_host() const { return bytes_on_host_; }
  size_t bytes_on_gpu() const { return bytes_on_gpu_; }

 private:
  const Program::Segment& segment() const { return program_.segments[position_]; }
  Variable& VariableOf(size_t input) { return variables_[segment().inputs[input].variable]; }
  void Count(const Held& tensor, int change);

  const Program& program_;
  const Device& device_;
  size_t position_ = 0;
  std::vector<Variable> variables_;
  // How many variables have each buffer.
  absl::flat_hash_map<const Buffer*, int> holders_;
  size_t bytes_on_host_ = 0;
  size_t bytes_on_gpu_ = 0;
};

}  // namespace tensord
