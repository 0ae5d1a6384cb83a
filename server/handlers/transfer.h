// Moving resident tensors a piece at a time: from a client, to a client, and between devices.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "kernels/graph/execute.h"
#include "server/handlers/service.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// The most host memory that Move takes on the way.
inline constexpr size_t kStagingBytes = 8 << 20;

// Uninitialised memory on the site's device.
absl::StatusOr<BufferPtr> Allocate(size_t size, const Site& site);

// Has `write` fill such memory, by way of the host's if need be.
absl::Status Fill(const BufferPtr& target, const Site& site,
                  absl::FunctionRef<absl::Status(Buffer&)> write);

// Gives a view a buffer of its own, on its device.
absl::Status MakeRowMajor(Resident& tensor, const std::stop_token& stop, const AccountPtr& account);

// The elements on the site's device: a row-major copy, unless they are there already.
absl::StatusOr<BufferPtr> Move(Resident tensor, const Site& site);

// Its methods are handlers.
class Upload {
 public:
  // For each message.
  absl::Status Receive(Call& call);
  // After the last. Stores the tensor, if it is whole.
  absl::Status Finish(Call& call);

 private:
  absl::Status Begin(Call& call, const v1::ResidentTensor& header, size_t chunk_size);

  std::string name_;
  Resident tensor_;
  size_t received_ = 0;
};

class Download {
 public:
  // A handler that writes the next message.
  absl::Status Send(Call& call);
  bool finished() const { return tensor_.buffer != nullptr && sent_ == tensor_.buffer->size(); }

 private:
  Resident tensor_;
  size_t sent_ = 0;
};

}  // namespace tensord
