// Moving a tensor's elements between the host and a device, and between devices.
#pragma once

#include <cstddef>
#include <stop_token>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "kernels/graph/execute.h"
#include "server/runtime/session.h"

namespace tensord {

// The most host memory that Move takes on the way.
inline constexpr size_t kStagingBytes = 8 << 20;

// Uninitialised memory on the site's device.
absl::StatusOr<BufferPtr> Allocate(size_t size, const Site& site);

// Has `write` fill such memory, by way of the host's if need be.
absl::Status Fill(const BufferPtr& target, const Site& site,
                  absl::FunctionRef<absl::Status(Buffer&)> write);

// A stretch of a buffer on the site's device, where the host can read it.
absl::StatusOr<BufferPtr> Fetch(const BufferPtr& whole, size_t offset, size_t size,
                                const Site& site);

// Gives a view a buffer of its own, on its device.
absl::Status MakeRowMajor(Resident& tensor, const std::stop_token& stop, const AccountPtr& account);

// The elements on the site's device: a row-major copy, unless they are there already.
absl::StatusOr<BufferPtr> Move(Resident tensor, const Site& site);

}  // namespace tensord
