// Records ops as a graph, for inputs whose types are known.
//
// Ops on small constants are computed at once, so arithmetic on shapes leaves no node. Code that
// must see any other value reads it, and then all that has been recorded runs first.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kernels/graph/execute.h"
#include "kernels/graph/graph.h"
#include "server/runtime/models/model.h"

namespace tensord {

// A graph that calls no model, with an operand for each input.
struct Recording {
  Graph graph;
  std::vector<Operand> operands;
};

// What a trace needs of the request that it is for.
class TraceHost {
 public:
  struct Result {
    ResidentPtr tensor;
    // Null unless it was wanted there.
    BufferPtr on_host;
  };

  virtual ~TraceHost() = default;

  // Runs a part, with no effects. Each output stays on the device.
  virtual absl::StatusOr<std::vector<Result>> Run(Recording part,
                                                  std::span<const Destination> destinations) = 0;
  // Is told often how much memory the trace holds. Its failure ends the trace.
  virtual absl::Status Continue(size_t bytes) = 0;
  // Host memory that the request pays for.
  virtual absl::StatusOr<BufferPtr> Allocate(size_t bytes) = 0;
  virtual Device& cpu() = 0;
};

// Its methods throw TraceFailure.
class Tracer {
 public:
  // The operands hold no names. They are the first inputs of the first recording, in order.
  Tracer(TraceHost& host, const ModelSet& models, std::span<const std::string> names,
         std::span<const Operand> operands);
  Tracer(const Tracer&) = delete;

  // Once.
  Arrays TakeInputs() { return std::move(inputs_); }

  Array Constant(Tensor tensor);
  Array Weight(ResidentPtr weight);
  Arrays Apply(std::string_view name, std::span<const Array> operands, Attributes attributes = {});
  // A node of the caller's own graph, which is never computed ahead. Its operands are replaced.
  Arrays Replay(Graph::Node node, std::span<const Array> operands);
  // Records the ops of that model.
  Arrays Call(std::string_view reference, Arrays arguments);

  Tensor Read(const Array& x);
  // Differs in each call.
  uint64_t RandomSeed();
  // For work on the host between ops.
  BufferPtr Scratch(size_t bytes) { return OrFail(host_.Allocate(bytes)); }
  void CheckContinues();

  // The nodes that follow serve this node of the caller's graph, and errors name this origin.
  void SetOrigin(size_t position, std::string origin);
  size_t position() const { return position_; }
  std::string_view origin() const { return origin_ != nullptr ? *origin_ : std::string_view(); }

  // Whether Finish gives all the work, and the same for any operands of these types.
  bool is_static() const { return is_static_; }
  Recording Finish(std::span<const Array> outputs);

 private:
  using Cell = Array::Cell;
  // The type of each result, or its elements.
  using Inferred = std::vector<std::variant<TensorType, Tensor>>;

  Inferred Infer(const Graph::Node& node, std::span<const Array> operands, bool folds);
  Arrays Record(Graph::Node node, std::span<const Array> operands, const Inferred& results);
  Graph::Operand OperandOf(const Array& x);
  size_t AddInput(const Array& x, std::string name);
  void RunRecorded(const Array& wanted);

  TraceHost& host_;
  const ModelSet& models_;
  int call_depth_ = 0;
  Arrays inputs_;
  Recording recording_;
  // Those that have a number in the recording.
  std::vector<std::weak_ptr<Cell>> numbered_;
  size_t result_count_ = 0;
  size_t bytes_ = 0;
  // By op, attributes and operands, since a model's layers repeat each other.
  absl::flat_hash_map<std::string, Inferred> inferred_;
  size_t inferred_bytes_ = 0;
  size_t position_ = 0;
  std::shared_ptr<const std::string> origin_;
  bool is_static_ = true;
};

}  // namespace tensord
