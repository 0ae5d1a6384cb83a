// One of NVIDIA's libraries, which does some primitives in place of a kernel of our own.
#pragma once

#include <stop_token>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <cuda.h>

#include "kernels/core/device.h"

namespace tensord::cuda {

struct LibraryCall {
  const Stage& stage;
  const Addresses& addresses;
  CUstream stream;
  const std::stop_token& stop;
  // Memory for this call alone, charged to its request. It is for a workspace whose size only the
  // loaded library knows.
  absl::FunctionRef<absl::StatusOr<std::byte*>(size_t bytes)> allocate;
};

// For one context, which is current. Thread-safe. Loading takes up to a second, so a library is
// loaded at its first use.
class Library {
 public:
  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  // Loads the library and sets it up for the stream, as Run would.
  virtual absl::Status Open(CUstream stream) = 0;

  virtual absl::Status Run(const LibraryCall& call) = 0;
};

}  // namespace tensord::cuda
