// A stored graph: a function with a name, which any caller can run and any graph can call.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "server/runtime/models/array.h"

namespace tensord {

// Immutable.
struct Model {
  // An input or an output, as the file declares it.
  struct Port {
    std::string name;
    DType dtype;
    // None if even its rank is free. A free extent is kUnknownExtent.
    std::optional<Shape> shape;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  size_t weight_bytes = 0;
  // From config.pbtxt, and only reported. If it is above 0, each port's first axis is a batch.
  int64_t max_batch_size = 0;
  // Records its ops, for inputs that fit its ports.
  std::function<Arrays(Tracer&, Arrays)> trace;

  // The same with the ports checked.
  Arrays Call(Tracer& tracer, Arrays arguments) const;
  // A free extent of `type` fits any.
  absl::Status CheckInput(size_t index, const TensorType& type) const;
  absl::Status CheckInputCount(size_t count) const;
};

// "int64[-1, 128]", or "int64[...]" if its rank is free.
std::string ToString(const Model::Port& port);

// For errors. A request's own model has no name.
std::string DescribeModel(std::string_view reference);

// The models in force. A set is only ever replaced whole.
struct ModelSet {
  struct Version {
    // Or why it is not ready.
    absl::StatusOr<std::shared_ptr<const Model>> model;
    // The files that it was read from, each with what tells whether it has changed since.
    std::map<std::string, std::string> stamps;
  };

  struct Entry {
    // Never empty.
    std::map<int64_t, Version> versions;
    int64_t default_version = 1;
  };

  struct Found {
    const Model& model;
    int64_t version;
  };

  // By "NAME" or "NAME/VERSION". Fails with kModelNotFound or kModelNotReady.
  absl::StatusOr<Found> Find(std::string_view reference) const;

  std::map<std::string, Entry, std::less<>> entries;
  // Where the weights are.
  Device* device = nullptr;
  // Tells it from all earlier sets. It is 0 for a set that is a request's own.
  uint64_t generation = 0;
};

}  // namespace tensord
