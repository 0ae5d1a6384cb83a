// Who holds how much of one device's memory, and how much more each may take.
//
// Half of what the operator's tensors leave is divided into equal shares, one for each tenant. A
// share is kept free while its tenant is idle, because a resident tensor cannot be taken back. The
// other half is anyone's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "kernels/core/buffer.h"
#include "server/settings.h"

namespace tensord {

inline size_t Minus(size_t a, size_t b) { return a - std::min(a, b); }

// What one tenant holds of a memory, or all do.
struct Holding {
  size_t used = 0;
  // Parts of `used` that do not go away when calls end.
  size_t resident = 0;
  size_t cached = 0;
  // The part that is the requests of waiting calls.
  size_t waiting = 0;
};

// Not thread-safe.
class Ledger {
 public:
  // The part of a holding that counts, such as what will be left once the running calls have ended.
  using Part = absl::FunctionRef<size_t(const Holding&)>;

  Ledger(const Settings& settings, std::string device, size_t limit)
      : settings_(&settings), device_(std::move(device)), limit_(limit) {}

  const std::string& device() const { return device_; }
  size_t limit() const { return limit_; }
  // What each tenant can count on. Zero if there is only one.
  size_t share() const { return ShareBeside(operators_); }
  // With the operator's tensors, which count as resident.
  Holding Total() const;

  // Stays valid as long as the ledger.
  Holding& AddTenant() { return tenants_.emplace_back(); }

  // The most that a tenant may hold beside the others.
  size_t Ceiling(const Holding& tenant, Part part) const;
  // How much more that is than it holds.
  size_t Room(const Holding& tenant, Part part) const {
    return Minus(Ceiling(tenant, part), part(tenant));
  }
  size_t Room(const Holding& tenant) const {
    return Room(tenant, [](const Holding& any) { return any.used; });
  }

  // Fails with kOutOfMemory unless `bytes` fit beside the resident tensors.
  absl::Status CheckCouldEverFit(const Holding& tenant, size_t bytes) const;

  // For the operator's tensors. Takes what resident tensors and shares leave, even if calls are
  // using it.
  absl::Status TakeForOperator(size_t bytes);
  void ReturnFromOperator(size_t bytes) { operators_ -= bytes; }

  // Fails unless every share would be free once `replaced` bytes of the operator's have gone, or
  // have passed to the tenants that keep them.
  absl::Status CheckCanReplace(size_t replaced, Part kept) const;

  // A tensor of the operator's that has been replaced counts against the tenants that still keep
  // it. Each call of Keep is undone by one of StopKeeping.
  void Keep(Holding& tenant, const Buffer& buffer);
  void StopKeeping(Holding& tenant, const Buffer& buffer);

 private:
  size_t ShareBeside(size_t operators) const;
  bool LeavesTheShares(size_t operators, Part resident) const;

  const Settings* settings_;
  std::string device_;
  size_t limit_;
  size_t operators_ = 0;
  std::deque<Holding> tenants_;
  std::unordered_map<const Buffer*, std::vector<const Holding*>> keepers_;
};

}  // namespace tensord
