// Moving a tensor's elements between the host and a device, and between devices.
#pragma once

#include <cstddef>
#include <stop_token>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "server/runtime/session.h"

namespace tensord {

// The most host memory that Move takes on the way.
inline constexpr size_t kStagingBytes = 8 << 20;

// Uninitialised memory on the context's device.
absl::StatusOr<BufferPtr> Allocate(size_t size, const RunContext& context);

// Has `write` fill such memory, by way of the host's if need be.
absl::Status Fill(const BufferPtr& target, const RunContext& context,
                  absl::FunctionRef<absl::Status(Buffer&)> write);

// A stretch of a buffer on the context's device, where the host can read it.
absl::StatusOr<BufferPtr> Fetch(const BufferPtr& whole, size_t offset, size_t size,
                                const RunContext& context);

// Gives a view a buffer of its own, on its device.
absl::Status MakeRowMajor(Resident& tensor, const std::stop_token& stop, const AccountPtr& account);

// Replaces a buffer on the context's device by a copy. It is for one that a plan writes over, and
// that another call has got hold of since the planning.
absl::Status Unshare(BufferPtr& buffer, const RunContext& context);

// A row-major copy on the context's device, of a tensor that is on another.
absl::StatusOr<BufferPtr> Move(Resident tensor, const RunContext& context);

}  // namespace tensord
