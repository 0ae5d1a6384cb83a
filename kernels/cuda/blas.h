// Matrix products through cuBLAS, which takes half a second to load and so is loaded at first use.
#pragma once

#include <memory>
#include <stop_token>

#include <absl/status/status.h>
#include <cuda.h>

#include "kernels/core/device.h"

namespace tensord::cuda {

// For one context, which is current. Thread-safe.
class Blas {
 public:
  Blas();
  ~Blas();

  // Whether `stage` is a Matmul in dtypes and a batch that suit cuBLAS.
  static bool Serves(const Stage& stage);

  // Loads the library and sets it up for the stream, as Multiply would.
  absl::Status Open(CUstream stream);

  absl::Status Multiply(const Stage& stage, const Addresses& addresses, CUstream stream,
                        const std::stop_token& stop);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace tensord::cuda
