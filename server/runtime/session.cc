#include "server/runtime/session.h"

#include <algorithm>
#include <set>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

constexpr size_t kMaxNameBytes = 256;

std::set<std::string_view> Distinct(const Names& names) { return {names.begin(), names.end()}; }

absl::Status ClosedError() {
  return Error(Reason::kSessionNotFound, "the session has been closed");
}

}  // namespace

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
    if (std::ranges::count(claimed_, found->second.buffer.get()) == 0) return found->second;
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
  std::set<std::string_view> gone = Distinct(released);
  gone.insert(stored.begin(), stored.end());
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

absl::Status Session::Store(std::vector<Entry> entries) {
  const Lock lock(mutex_);
  if (closed_) return ClosedError();
  for (const auto& [name, tensor] : entries) {
    // It costs nothing now, but will after the next reload.
    if (!tensor.buffer->is_shared() || names_of_.contains(tensor.buffer.get())) continue;
    RETURN_IF_ERROR(owner_.admission.CheckNotOverdrawn(owner_.tenant, tensor.device->memory()));
  }
  const size_t added =
      std::ranges::count_if(entries, [&](const Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return !tensors_.contains(entry.first);
      });
  size_t count = owner_.tensors;
  do {
    if (count + added > owner_.settings.max_tensors) return TooManyTensors();
  } while (!owner_.tensors.compare_exchange_weak(count, count + added));
  for (auto& [name, tensor] : entries) {
    Count(tensor, 1);
    std::swap(tensors_[name], tensor);  // What it replaces is freed outside the lock.
    if (tensor.buffer != nullptr) Count(tensor, -1);
  }
  return absl::OkStatus();
}

Outcome<> Session::ReleaseIf(const Names& names,
                             absl::FunctionRef<Outcome<>(const BytesByMemory&)> permit) {
  Tensors released;
  const Lock lock(mutex_);
  std::vector<Tensors::iterator> found;
  std::unordered_map<const Buffer*, int64_t> names_released;
  BytesByMemory freed;
  for (const std::string_view name : Distinct(names)) {
    const auto entry = tensors_.find(name);
    if (entry == tensors_.end()) continue;
    found.push_back(entry);
    // If these names are its only owners, nobody can get hold of it without the lock.
    const Resident& tensor = entry->second;
    if (++names_released[tensor.buffer.get()] == tensor.buffer.use_count() &&
        !tensor.buffer->is_shared()) {
      freed.Add(tensor.device->memory(), tensor.buffer->size());
    }
  }
  RETURN_UNLESS_DONE(permit(freed));
  for (const auto& entry : found) {
    Count(entry->second, -1);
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

void Session::TakeOut(std::string_view prefix, std::vector<Resident>& taken) {
  const Lock lock(mutex_);
  auto next = tensors_.lower_bound(prefix);
  while (next != tensors_.end() && next->first.starts_with(prefix)) {
    Count(next->second, -1);
    taken.push_back(std::move(next->second));
    next = tensors_.erase(next);
    --owner_.tensors;
  }
}

std::shared_ptr<void> Session::Claim(std::string_view name, const BufferPtr& buffer) {
  const Lock lock(mutex_);
  const auto found = tensors_.find(name);
  if (found == tensors_.end() || found->second.buffer != buffer || buffer.use_count() != 2) {
    return nullptr;
  }
  BufferPtr(buffer).reset();  // Orders the writes after the reads of those who let go before.
  claimed_.push_back(buffer.get());
  return {buffer.get(), [this, buffer](const Buffer* written) {
            const Lock lock(mutex_);
            std::erase(claimed_, written);
            written_.notify_all();
          }};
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
