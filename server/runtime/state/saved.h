// The elements of resident tensors that an earlier server has left on disk. They are read when a
// request first needs them.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "server/runtime/shared.h"
#include "server/runtime/state/disk.h"

namespace tensord {

struct Saved {
  Saved() = default;
  Saved(const Saved&) = delete;
  ~Saved() {
    if (owns_file) Remove(file).IgnoreError();
  }

  // The elements, and their device, in a Resident. Fails with kDamaged or kTensorNotFound if they
  // are lost for good.
  absl::StatusOr<Resident> Read(const SharedTensors& shared, const RunContext& context) const;

  // Of the tensors that share the elements.
  std::vector<std::string> names;
  size_t bytes = 0;
  Path file;
  // Whether the file goes with this, as one that was handed over does.
  std::atomic<bool> owns_file = false;
  // In place of a file: the operator's tensor that had these very elements.
  std::string shared_name;
  std::string checksum;
  // Set once they are known to be lost.
  absl::Status loss;
};

// A damaged file, for the given cause.
absl::Status DamageError(const absl::Status& cause);

}  // namespace tensord
