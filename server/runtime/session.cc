#include "server/runtime/session.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "kernels/core/errors.h"
#include "proto/metadata.h"

namespace tensord {
namespace {

constexpr size_t kMaxNameBytes = 256;

Names Distinct(Names names, const Names& more = {}) {
  names.insert(names.end(), more.begin(), more.end());
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

}  // namespace

absl::Status Session::ClosedError() {
  return Error(Reason::kSessionNotFound, "the session has been closed");
}

absl::Status CheckReleasable(const Names& names) {
  const auto shared = std::ranges::find_if(names, IsShared);
  if (shared == names.end()) return absl::OkStatus();
  return Error(Reason::kReadOnly, "{} is read-only, as all names that begin with shared/ are",
               Quote(*shared));
}

absl::Status CheckStorable(std::string_view name) {
  RETURN_IF_ERROR(CheckReleasable({name}));
  return CheckNameLength(name);
}

absl::Status CheckNameLength(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes) return absl::OkStatus();
  return Error(name.empty() ? Reason::kMalformed : Reason::kLimit,
               "a tensor's name has 1 to {} bytes, and {} has {}", kMaxNameBytes, Quote(name),
               name.size());
}

Outcome<Resident> Session::Find(std::string_view name,
                                absl::FunctionRef<Outcome<>()> permit) const {
  Lock lock(mutex_);
  for (auto found = tensors_.find(name); found != tensors_.end(); found = tensors_.find(name)) {
    if (!being_written_.contains(found->second.buffer.get())) return found->second;
    RETURN_UNLESS_DONE(permit());
    written_.wait(lock.native());
  }
  if (closed_) return ClosedError();
  return Error(Reason::kTensorNotFound, "the session has no tensor {}", Quote(name));
}

Session::Listing Session::List() const {
  const Lock lock(mutex_);
  Listing listing{{tensors_.begin(), tensors_.end()}};
  for (const auto& entry : names_of_) listing.bytes += entry.first->size();
  return listing;
}

size_t Session::size() const {
  const Lock lock(mutex_);
  return tensors_.size();
}

absl::Status Session::TooManyTensors() const {
  return Error(Reason::kLimit, "there are {} already, and max-tensors is {}; release some",
               Counted(owner_.tensors, "resident tensor"), owner_.settings.max_tensors);
}

absl::Status Session::CheckRoom(const Names& stored, const Names& released) const {
  if (owner_.tensors + stored.size() <= owner_.settings.max_tensors) return absl::OkStatus();
  const Names gone = Distinct(released, stored);
  const Lock lock(mutex_);
  const size_t freed = std::ranges::count_if(gone, [&](auto name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(
                                                       mutex_) { return tensors_.contains(name); });
  return owner_.tensors - freed + stored.size() <= owner_.settings.max_tensors ? absl::OkStatus()
                                                                               : TooManyTensors();
}

void Session::Count(const Resident& tensor, int change) {
  const size_t names = names_of_[tensor.buffer.get()] += change;
  if (names == 0) names_of_.erase(tensor.buffer.get());
  if (names != (change > 0 ? 1 : 0)) return;
  if (!tensor.buffer->is_shared()) {
    owner_.admission.NoteResident(owner_.tenant, tensor.device->memory(),
                                  change * static_cast<ptrdiff_t>(tensor.buffer->size()));
  } else if (change > 0) {
    ChargeIfReplaced(tensor);
  } else {
    charges_for_replaced_.erase(tensor.buffer.get());
  }
}

void Session::Forget(const std::string& name, const Resident& tensor) {
  Count(tensor, -1);
  if (tensor.is_durable) stale_.insert(name);
  if (tensor.saved != nullptr) unneeded_.push_back(tensor.saved);
  if (tensor.is_durable || tensor.saved != nullptr) has_new_stale_ = true;
}

void Session::ChargeIfReplaced(const Resident& tensor) {
  if (tensor.buffer->owner() != Buffer::Owner::kKeepers) return;
  std::shared_ptr<void>& charge = charges_for_replaced_[tensor.buffer.get()];
  if (charge != nullptr) return;
  charge =
      owner_.admission.ChargeForKeeping(owner_.tenant, tensor.device->memory(), *tensor.buffer);
}

void Session::ListShared(std::unordered_map<const Buffer*, size_t>& sizes) const {
  const Lock lock(mutex_);
  for (const auto& [buffer, names] : names_of_) {
    if (buffer->owner() == Buffer::Owner::kOperator) sizes[buffer] = buffer->size();
  }
}

void Session::ChargeForReplaced() {
  const Lock lock(mutex_);
  for (const auto& entry : tensors_) ChargeIfReplaced(entry.second);
}

absl::Status Session::CheckMayKeep(const Buffer& buffer, const Device& device) const {
  const Lock lock(mutex_);
  return CheckMayKeepLocked(buffer, device);
}

// It costs nothing now, but will after the next reload.
absl::Status Session::CheckMayKeepLocked(const Buffer& buffer, const Device& device) const {
  if (!buffer.is_shared() || names_of_.contains(&buffer)) return absl::OkStatus();
  return owner_.admission.CheckNotOverdrawn(owner_.tenant, device.memory());
}

size_t Session::CountNew(const std::vector<Entry>& entries) const {
  size_t count = 0;
  for (const Entry& entry : entries) count += tensors_.contains(entry.first) ? 0 : 1;
  return count;
}

void Session::Put(std::vector<Entry>& entries) {
  for (auto& [name, tensor] : entries) {
    Count(tensor, 1);
    const bool is_durable = tensor.is_durable;
    std::swap(tensors_[name], tensor);
    if (tensor.buffer != nullptr) is_durable ? Count(tensor, -1) : Forget(name, tensor);
    if (is_durable) stale_.erase(name);
  }
}

absl::Status Session::Store(std::vector<Entry> entries) {
  const Lock lock(mutex_);
  if (closed_) return ClosedError();
  for (const auto& [name, tensor] : entries) {
    RETURN_IF_ERROR(CheckMayKeepLocked(*tensor.buffer, *tensor.device));
  }
  const size_t added = CountNew(entries);
  size_t count = owner_.tensors;
  do {
    if (added > 0 && count + added > owner_.settings.max_tensors) return TooManyTensors();
  } while (!owner_.tensors.compare_exchange_weak(count, count + added));
  Put(entries);
  return absl::OkStatus();
}

std::unordered_map<const Buffer*, size_t> Session::CountNames(const Names& names) const {
  std::unordered_map<const Buffer*, size_t> counts;
  for (const std::string_view name : names) {
    const auto found = tensors_.find(name);
    if (found != tensors_.end()) ++counts[found->second.buffer.get()];
  }
  return counts;
}

Outcome<> Session::ReleaseIf(const Names& names,
                             absl::FunctionRef<Outcome<>(const BytesByMemory&)> permit) {
  Tensors released;
  const Names distinct = Distinct(names);
  const Lock lock(mutex_);
  std::vector<Tensors::iterator> found;
  std::unordered_map<const Buffer*, size_t> names_released;
  BytesByMemory freed;
  for (const std::string_view name : distinct) {
    const auto entry = tensors_.find(name);
    if (entry == tensors_.end()) continue;
    found.push_back(entry);
    // If these names are its only owners, nobody can get hold of it without the lock.
    const Resident& tensor = entry->second;
    if (HasOwners(tensor.buffer, ++names_released[tensor.buffer.get()]) &&
        !tensor.buffer->is_shared()) {
      freed.Add(tensor.device->memory(), tensor.buffer->size());
    }
  }
  RETURN_UNLESS_DONE(permit(freed));
  for (const auto& entry : found) {
    Forget(entry->first, entry->second);
    released.insert(tensors_.extract(entry));
  }
  owner_.tensors -= found.size();
  return absl::OkStatus();
}

bool Session::HasAny(std::string_view prefix) const {
  const Lock lock(mutex_);
  const auto first = tensors_.lower_bound(prefix);
  return first != tensors_.end() && first->first.starts_with(prefix);
}

Session::Tensors::iterator Session::Erase(Tensors::iterator entry) {
  Forget(entry->first, entry->second);
  --owner_.tensors;
  return tensors_.erase(entry);
}

void Session::TakeOut(std::string_view prefix, std::vector<Resident>& taken) {
  const Lock lock(mutex_);
  auto next = tensors_.lower_bound(prefix);
  while (next != tensors_.end() && next->first.starts_with(prefix)) {
    taken.push_back(next->second);
    next = Erase(next);
  }
}

Session::Donations Session::FindDonations(std::span<const Resident> operands, const Names& released,
                                          const Names& replaced) const {
  Donations donations;
  if (operands.empty() || (released.empty() && replaced.empty())) return donations;
  const Names gone = Distinct(released, replaced);
  const Names gone_at_once = Distinct(released);
  const Lock lock(mutex_);
  std::unordered_map<const Buffer*, size_t> owners = CountNames(gone);
  std::unordered_map<const Buffer*, size_t> released_names = CountNames(gone_at_once);
  for (const Resident& operand : operands) {
    const auto found = owners.find(operand.buffer.get());
    if (found == owners.end() || operand.buffer->is_shared()) continue;
    // Only the last operand that has this buffer brings the count up to all its owners.
    if (!HasOwners(operand.buffer, ++found->second)) continue;
    const bool keeps_a_name = released_names[found->first] < names_of_.at(found->first);
    donations[found->first] = keeps_a_name ? Ownership::kReplaced : Ownership::kDonated;
  }
  return donations;
}

Session::WriteLock::WriteLock(Session& session, const Names& replaced,
                              std::span<BufferPtr* const> buffers)
    : session_(session) {
  const Lock lock(session.mutex_);
  std::unordered_map<const Buffer*, size_t> names = session.CountNames(replaced);
  for (const BufferPtr* buffer : buffers) {
    if (HasOwners(*buffer, names[buffer->get()] + 1)) buffers_.insert(*buffer);
  }
  // Last, and all at once: a constructor that throws would leave them locked for good.
  std::unordered_set<const Buffer*> locked;
  for (const BufferPtr& buffer : buffers_) locked.insert(buffer.get());
  session.being_written_.merge(locked);
}

Session::WriteLock::~WriteLock() {
  const Lock lock(session_.mutex_);
  // Only a lost GPU or a system that refuses all memory gets here. No wrong value may be left.
  Tensors& tensors = session_.tensors_;
  for (auto entry = tensors.begin(); is_writing_ && entry != tensors.end();) {
    entry = Holds(entry->second.buffer) ? session_.Erase(entry) : std::next(entry);
  }
  for (const BufferPtr& buffer : buffers_) session_.being_written_.erase(buffer.get());
  session_.written_.notify_all();
}

absl::Status Session::WriteLock::Store(std::vector<Entry> entries) {
  RETURN_IF_ERROR(session_.StoreRegardless(entries));
  is_writing_ = false;
  return absl::OkStatus();
}

absl::Status Session::StoreRegardless(std::vector<Entry>& entries) {
  const Lock lock(mutex_);
  if (closed_) return ClosedError();
  owner_.tensors += CountNew(entries);
  Put(entries);
  return absl::OkStatus();
}

std::optional<Resident> Session::Peek(std::string_view name) const {
  const Lock lock(mutex_);
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? std::optional(found->second) : std::nullopt;
}

bool Session::HasDurable() const {
  const Lock lock(mutex_);
  return std::ranges::any_of(tensors_, [](const auto& entry) { return entry.second.is_durable; });
}

void Session::Adopt(const std::vector<Entry>& entries) {
  const Lock lock(mutex_);
  for (const auto& [name, tensor] : entries) {
    const auto [place, is_new] = tensors_.try_emplace(name, tensor);
    if (is_new) {
      Count(tensor, 1);
      ++owner_.tensors;
    } else if (tensor.is_durable && !place->second.is_durable) {
      stale_.insert(name);
      has_new_stale_ = true;
    }
  }
}

void Session::Rebind(const std::vector<std::string>& names, const Saved* saved,
                     const Resident& elements) {
  const Lock lock(mutex_);
  for (const std::string& name : names) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.saved.get() != saved) continue;
    Resident& tensor = found->second;
    Count(tensor, -1);
    std::tie(tensor.buffer, tensor.device, tensor.saved) =
        std::tie(elements.buffer, elements.device, elements.saved);
    Count(tensor, 1);
  }
}

void Session::MarkStale(const std::string& name) {
  const Lock lock(mutex_);
  stale_.insert(name);
  has_new_stale_ = true;
}

absl::Status Session::RemoveStale(
    absl::FunctionRef<absl::Status(const std::vector<std::string>&)> remove) {
  Lock lock(mutex_);
  const std::vector<std::string> names(stale_.begin(), stale_.end());
  std::vector<std::shared_ptr<Saved>> unneeded = std::exchange(unneeded_, {});
  lock.unlock();
  unneeded.clear();
  absl::Status removed = names.empty() ? absl::OkStatus() : remove(names);
  lock.lock();
  has_new_stale_ = stale_.size() > names.size() || !unneeded_.empty();
  for (size_t i = 0; removed.ok() && i < names.size(); ++i) stale_.erase(names[i]);
  return removed;
}

void Session::Close() {
  Tensors released;
  const Lock lock(mutex_);
  closed_ = true;
  released.swap(tensors_);
  for (const auto& entry : released) Count(entry.second, -1);
  owner_.tensors -= released.size();
}

}  // namespace tensord
