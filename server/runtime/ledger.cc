#include "server/runtime/ledger.h"

#include "kernels/core/errors.h"
#include "kernels/core/memory.h"

namespace tensord {

size_t Ledger::ShareBeside(size_t operators) const {
  if (settings_->tenants == 1) return 0;
  return std::min(Minus(limit_, operators) / 2 / settings_->tenants,
                  settings_->tenant_memory_limit);
}

Holding Ledger::Total() const {
  Holding total{.used = operators_, .resident = operators_};
  for (const Holding& tenant : tenants_) {
    total.used += tenant.used;
    total.resident += tenant.resident;
    total.cached += tenant.cached;
    total.waiting += tenant.waiting;
  }
  return total;
}

size_t Ledger::Ceiling(const Holding& tenant, Part part) const {
  const size_t each = share();
  size_t within_shares = 0;
  size_t beyond_shares = 0;
  size_t resident = operators_;
  for (const Holding& other : tenants_) {
    if (&other == &tenant) continue;
    const size_t held = part(other);
    within_shares += std::min(held, each);
    beyond_shares += Minus(held, each);
    resident += other.resident;
  }
  const size_t other_shares = std::max(within_shares, each * (settings_->tenants - 1));
  const size_t left_over = Minus(limit_, operators_ + other_shares + beyond_shares);
  // Requests count once they have come, room or no room, and so can take another tenant past its
  // ceiling for a moment. That must not cost this one its share.
  const size_t guaranteed =
      std::min(Minus(each * settings_->tenants, other_shares), Minus(limit_, resident));
  return std::min(std::max(left_over, guaranteed), settings_->tenant_memory_limit);
}

absl::Status Ledger::CheckCouldEverFit(const Holding& tenant, size_t bytes) const {
  const size_t ceiling = Ceiling(tenant, [](const Holding& any) { return any.resident; });
  if (bytes + tenant.resident <= ceiling) return absl::OkStatus();
  const bool is_its_own = ceiling == settings_->tenant_memory_limit && ceiling < limit_;
  const size_t limit = is_its_own ? ceiling : limit_;
  const size_t resident = is_its_own ? tenant.resident : Total().resident;
  if (bytes == 0) {
    return Error(Reason::kOutOfMemory,
                 "this tenant holds {} on {}, which is more than it may; release the preloaded "
                 "tensors that it has kept from before a reload",
                 FormatBytes(tenant.resident), device_);
  }
  const bool look_equal = bytes > limit && FormatBytes(bytes) == FormatBytes(limit);
  std::string message = fmt::format(
      "this needs {}{} on {}, whose {} is {}", look_equal ? "just over " : "", FormatBytes(bytes),
      device_, is_its_own ? "tenant-memory-limit" : "memory-limit", FormatBytes(limit));
  if (bytes <= limit && resident > 0) {
    message += fmt::format(", and resident tensors hold {} of that", FormatBytes(resident));
  }
  if (bytes + resident <= limit) {
    message += fmt::format("; {} is kept free for the other tenants",
                           FormatBytes(limit - resident - Minus(ceiling, tenant.resident)));
  }
  return MakeError(Reason::kOutOfMemory, message);
}

bool Ledger::LeavesTheShares(size_t operators, Part resident) const {
  const size_t each = ShareBeside(operators);
  size_t taken = operators + each * settings_->tenants;
  for (const Holding& tenant : tenants_) taken += Minus(resident(tenant), each);
  return taken <= limit_;
}

absl::Status Ledger::CheckCanReplace(size_t replaced, Part kept) const {
  const auto resident = [&](const Holding& any) { return any.resident + kept(any); };
  if (LeavesTheShares(operators_ - replaced, resident)) return absl::OkStatus();
  return Error(Reason::kOutOfMemory,
               "the old tensors that sessions keep on {} would take another tenant's share of the "
               "memory-limit",
               device_);
}

absl::Status Ledger::TakeForOperator(size_t bytes) {
  const size_t resident = Total().resident;
  if (bytes > Minus(limit_, resident) ||
      !LeavesTheShares(operators_ + bytes, [](const Holding& any) { return any.resident; })) {
    return Error(Reason::kOutOfMemory,
                 "it needs {} more on {}, whose memory-limit is {}, and resident tensors hold {}{}",
                 FormatBytes(bytes), device_, FormatBytes(limit_), FormatBytes(resident),
                 bytes + resident <= limit_ ? "; the rest is kept free for tenants" : "");
  }
  operators_ += bytes;
  return absl::OkStatus();
}

void Ledger::Keep(Holding& tenant, const Buffer& buffer) {
  std::vector<const Holding*>& keepers = keepers_[&buffer];
  if (keepers.empty()) operators_ -= buffer.size();
  if (std::ranges::count(keepers, &tenant) == 0) {
    tenant.used += buffer.size();
    tenant.resident += buffer.size();
  }
  keepers.push_back(&tenant);
}

void Ledger::StopKeeping(Holding& tenant, const Buffer& buffer) {
  std::vector<const Holding*>& keepers = keepers_[&buffer];
  keepers.erase(std::ranges::find(keepers, &tenant));
  if (std::ranges::count(keepers, &tenant) == 0) {
    tenant.used -= buffer.size();
    tenant.resident -= buffer.size();
  }
  if (!keepers.empty()) return;
  keepers_.erase(&buffer);
  operators_ += buffer.size();  // Until it is freed.
}

}  // namespace tensord
