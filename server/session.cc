#include "server/sessions.h"

#include <algorithm>
#include <set>
#include <utility>

#include "kernels/core/errors.h"
#include "server/log.h"

namespace tensord {
namespace {

constexpr size_t kMaxNameBytes = 256;

std::set<std::string_view> Distinct(const Names& names) { return {names.begin(), names.end()}; }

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

absl::StatusOr<Resident> Session::Find(std::string_view name,
                                       absl::FunctionRef<absl::Status()> permit) const {
  std::unique_lock lock(mutex_);
  for (auto found = tensors_.find(name); found != tensors_.end(); found = tensors_.find(name)) {
    if (std::ranges::count(claimed_, found->second.buffer.get()) == 0) return found->second;
    RETURN_IF_ERROR(permit());
    written_.wait(lock);
  }
  if (closed_) return Error(Reason::kSessionNotFound, "the session has been closed");
  return Error(Reason::kTensorNotFound, "the session has no tensor {}", Quote(name));
}

Session::Listing Session::List() const {
  const std::lock_guard lock(mutex_);
  Listing listing{{tensors_.begin(), tensors_.end()}};
  for (const auto& entry : names_of_) listing.bytes += entry.first->size();
  return listing;
}

size_t Session::size() const {
  const std::lock_guard lock(mutex_);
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
  const std::lock_guard lock(mutex_);
  const size_t freed =
      std::ranges::count_if(gone, [&](auto name) { return tensors_.contains(name); });
  return owner_.tensors - freed + stored.size() <= owner_.settings.max_tensors ? absl::OkStatus()
                                                                               : TooManyTensors();
}

void Session::Count(const Resident& tensor, int change) {
  const size_t names = names_of_[tensor.buffer.get()] += change;
  if (names == 0) names_of_.erase(tensor.buffer.get());
  if (names != (change > 0 ? 1 : 0) || tensor.buffer->is_shared()) return;
  owner_.admission.NoteResident(owner_.tenant, tensor.device->memory(),
                                change * static_cast<ptrdiff_t>(tensor.buffer->size()));
}

absl::Status Session::Store(std::vector<Entry> entries) {
  const std::lock_guard lock(mutex_);
  if (closed_) return absl::OkStatus();
  const size_t added = std::ranges::count_if(
      entries, [&](const Entry& entry) { return !tensors_.contains(entry.first); });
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

void Session::Release(const Names& names) {
  ReleaseIf(names, [](const Bytes&) { return absl::OkStatus(); }).IgnoreError();
}

absl::Status Session::ReleaseIf(const Names& names,
                                absl::FunctionRef<absl::Status(const Bytes&)> permit) {
  Tensors released;
  const std::lock_guard lock(mutex_);
  std::vector<Tensors::iterator> found;
  std::unordered_map<const Buffer*, int64_t> names_released;
  Bytes freed;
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
  RETURN_IF_ERROR(permit(freed));
  for (const auto& entry : found) {
    Count(entry->second, -1);
    released.insert(tensors_.extract(entry));
  }
  owner_.tensors -= found.size();
  return absl::OkStatus();
}

std::shared_ptr<void> Session::Claim(std::string_view name, const BufferPtr& buffer) {
  const std::lock_guard lock(mutex_);
  const auto found = tensors_.find(name);
  if (found == tensors_.end() || found->second.buffer != buffer || buffer.use_count() != 2) {
    return nullptr;
  }
  BufferPtr(buffer).reset();  // Orders the writes after the reads of those who let go before.
  claimed_.push_back(buffer.get());
  return {buffer.get(), [this, buffer](const Buffer* written) {
            const std::lock_guard lock(mutex_);
            std::erase(claimed_, written);
            written_.notify_all();
          }};
}

void Session::Close() {
  Tensors released;
  const std::lock_guard lock(mutex_);
  closed_ = true;
  released.swap(tensors_);
  for (const auto& entry : released) Count(entry.second, -1);
  owner_.tensors -= released.size();
}

bool Session::is_closed() const {
  const std::lock_guard lock(mutex_);
  return closed_;
}

absl::StatusOr<Sessions::Opened> Sessions::Open(const std::string& tenant, const std::string& id,
                                                Settings::Duration lease) {
  if (id.size() < 16 || id.size() > 128) {
    return Error(Reason::kMalformed, "a session's id has 16 to 128 characters, not {}", id.size());
  }
  const std::lock_guard lock(mutex_);
  Tenant& mine = tenants_.try_emplace(tenant, tenant, settings_, admission_).first->second;
  const bool created = !mine.sessions.contains(id);
  if (created && mine.sessions.size() >= settings_.max_sessions) {
    return Error(Reason::kLimit,
                 "max-sessions is {}, and so many are open; close one, or let its lease end",
                 settings_.max_sessions);
  }
  std::shared_ptr<Session>& session = mine.sessions[id];
  if (created) {
    session = std::make_shared<Session>(mine.owner);
    session->lease_ = settings_.default_lease;
  }
  if (lease.count() > 0) session->lease_ = std::min(lease, settings_.max_lease);
  session->last_used_ = Clock::now();
  return Opened{session->lease_, created};
}

std::shared_ptr<Session> Sessions::Use(const std::string& tenant, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto mine = tenants_.find(tenant);
  if (mine == tenants_.end()) return nullptr;
  const auto found = mine->second.sessions.find(id);
  if (found == mine->second.sessions.end()) return nullptr;
  ++found->second->calls_;
  return {found->second.get(), [this, session = found->second](Session*) {
            const std::lock_guard lock(mutex_);
            --session->calls_;
            session->last_used_ = Clock::now();
          }};
}

void Sessions::Close(const std::string& tenant, const std::string& id) {
  std::unique_lock lock(mutex_);
  const auto mine = tenants_.find(tenant);
  if (mine == tenants_.end()) return;
  const auto entry = mine->second.sessions.extract(id);
  lock.unlock();
  if (entry) entry.mapped()->Close();
}

void Sessions::Expire(Clock::time_point now) {
  std::vector<std::shared_ptr<Session>> expired;
  std::unique_lock lock(mutex_);
  for (auto& tenant : tenants_) {
    std::erase_if(tenant.second.sessions, [&](const auto& entry) {
      const Session& session = *entry.second;
      if (session.calls_ > 0 || now < session.last_used_ + session.lease_) return false;
      expired.push_back(entry.second);
      return true;
    });
  }
  lock.unlock();
  for (const auto& session : expired) {
    Log(Level::kInfo, "lease ended", {{"tenant", session->owner_.tenant}});
    session->Close();
  }
}

Sessions::Counts Sessions::Count() const {
  const std::lock_guard lock(mutex_);
  Counts counts;
  for (const auto& tenant : tenants_) {
    counts.sessions += tenant.second.sessions.size();
    counts.tensors += tenant.second.owner.tensors;
  }
  return counts;
}

}  // namespace tensord
