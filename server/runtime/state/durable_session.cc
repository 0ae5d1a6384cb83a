#include "server/runtime/state/durable_session.h"

#include <algorithm>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "kernels/core/errors.h"
#include "proto/metadata.h"
#include "server/runtime/state/saved.h"
#include "server/runtime/state/tensor_files.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

constexpr const char* kRequests = "requests.json";
// A request is retried within seconds, so only the latest clients need be remembered.
constexpr size_t kRememberedClients = 64;

// Its elements are not in memory.
Session::Entry DurableEntry(const TensorLabel& label, Device* device, Path file,
                            absl::Status loss = {}) {
  Resident tensor = label.ToResident();
  tensor.buffer = Buffer::OnHeap(0);
  tensor.device = device;
  tensor.is_durable = true;
  tensor.saved = std::make_shared<Saved>();
  tensor.saved->names = {label.name};
  tensor.saved->bytes = label.type.bytes();
  tensor.saved->file = std::move(file);
  tensor.saved->loss = std::move(loss);
  return {label.name, std::move(tensor)};
}

size_t DiskBytesOf(const Resident& tensor) {
  return DiskBytesFor(TensorLabel::Of("", tensor).type.bytes());
}

}  // namespace

absl::StatusOr<std::vector<Session::Entry>> DurableSession::ListDurable(
    const SessionFolder& folder) {
  const size_t name_length = DurableFileOf("").size();
  std::vector<Entry> entries;
  ASSIGN_OR_RETURN(const std::vector<Path> paths, ReadFolder(folder.path()));
  for (const Path& path : paths) {
    const std::string file = path.filename();
    if (file.size() != name_length) continue;
    const absl::StatusOr<TensorLabel> label = ReadTensorLabel(path);
    if (ReasonOf(label.status()) == Reason::kOverloaded) return label.status();
    if (label.ok() && DurableFileOf(label->name) == file) {
      entries.push_back(DurableEntry(*label, DeviceOrDefault(devices_, label->device), path));
      continue;
    }
    Log(Level::kWarning, "damaged file", {{"path", path.native()}});
    const Lock lock(damage_mutex_);
    damaged_[file] = label.ok() ? absl::DataLossError("it holds another tensor") : label.status();
    has_damaged_ = true;
  }
  return entries;
}

absl::StatusOr<std::optional<DurableSession::Recovered>> DurableSession::Take(bool makes) {
  ASSIGN_OR_RETURN(std::unique_ptr<SessionFolder> folder, state_.Take(tenant_, id_, makes));
  if (folder == nullptr) return std::nullopt;
  ASSIGN_OR_RETURN(std::vector<Entry> durable, ListDurable(*folder));
  ASSIGN_OR_RETURN(const auto requests, Manifest::Read(folder->path() / kRequests));
  requests_ = requests.value_or(Manifest());
  ASSIGN_OR_RETURN(Handover handover, TakeHandover(*folder, devices_));
  std::map<std::string, Resident> tensors(durable.begin(), durable.end());
  for (auto& [name, tensor] : handover.tensors) {
    // What is handed over is the newer, and a file that could not be removed is to go.
    if (tensors.erase(name) > 0 && !tensor.is_durable) MarkStale(name);
    tensors.emplace(name, std::move(tensor));
  }
  has_crashed_ = !makes && !handover.is_found;
  if (!tensors.empty() || has_damaged_) is_recovered_ = true;
  Adopt({tensors.begin(), tensors.end()});

  const std::optional<Duration> lease = folder->lease().length;
  saved_lease_ = lease.value_or(Duration());
  folder_ = std::move(folder);
  has_folder_ = true;
  return Recovered{std::min(lease.value_or(longest_lease_), longest_lease_),
                   handover.is_found ? std::move(handover.clients) : requests_.clients};
}

absl::StatusOr<std::optional<DurableSession::Recovered>> DurableSession::Recover() {
  const Lock lock(mutex_);
  return Take(/*makes=*/false);
}

absl::Status DurableSession::ClaimLocked() {
  if (has_ended_) return ClosedError();
  if (folder_ == nullptr || folder_->is_gone()) RETURN_IF_ERROR(Take(/*makes=*/true).status());
  // The disk may have been read-only when the folder was taken.
  RETURN_IF_ERROR(ForgetHandover(*folder_));
  const Duration lease = std::max(lease_.load(), saved_lease_.load());
  if (lease > saved_lease_.load() || folder_->lease().end)
    RETURN_IF_ERROR(folder_->SetLease({lease}));
  saved_lease_ = lease;
  return absl::OkStatus();
}

// A folder that is not ours has appeared since the session was opened here, so it is the newer.
absl::Status DurableSession::ClaimUnlessSuperseded() {
  const bool is_superseded = folder_ == nullptr && state_.Has(tenant_, id_).value_or(true);
  return is_superseded ? Error(Reason::kSessionHeld, "another server has saved a session of its id")
                       : ClaimLocked();
}

absl::Status DurableSession::Claim() {
  const Lock lock(mutex_);
  return ClaimUnlessSuperseded();
}

absl::Status DurableSession::StoreDurably(std::vector<Entry> entries, const Names& released,
                                          const Numbered& request, const std::stop_token& stop,
                                          const AccountPtr& account) {
  std::optional<SessionFolder::Draft> draft;
  {
    const Lock lock(mutex_);
    RETURN_IF_ERROR(ClaimLocked());
    draft.emplace(*folder_);
  }
  Names names;
  size_t bytes = 0;
  size_t freed = 0;
  for (auto& [name, tensor] : entries) {
    RETURN_IF_ERROR(CheckMayKeep(*tensor.buffer, *tensor.device));
    names.push_back(name);
    tensor.is_durable = !IsTemporary(name);
    if (!tensor.is_durable) continue;
    bytes += DiskBytesOf(tensor);
    const std::optional<Resident> old = Peek(name);
    if (old && old->is_durable) freed += DiskBytesOf(*old);
  }
  ASSIGN_OR_RETURN(const auto room, state_.Reserve(tenant_, bytes, freed));
  RETURN_IF_ERROR(MakeFolder(draft->path(), /*with_parents=*/false));
  for (const auto& [name, tensor] : entries) {
    if (!tensor.is_durable) continue;
    ASSIGN_OR_RETURN(const File file, WriteTensorFile(draft->path() / DurableFileOf(name), name,
                                                      tensor, {*tensor.device, stop, account}));
    RETURN_IF_ERROR(file.Sync());
  }

  const Lock lock(mutex_);
  if (has_ended_) return ClosedError();
  RETURN_IF_ERROR(CheckNotStopped(stop));
  RETURN_IF_ERROR(CheckRoom(names, released));
  const std::unordered_set<std::string_view> stored(names.begin(), names.end());
  Names others = released;
  std::erase_if(others, [&](std::string_view name) { return stored.contains(name); });
  for (const std::string_view name : others) RETURN_IF_ERROR(draft->Erase(DurableFileOf(name)));
  RETURN_IF_ERROR(Commit(*draft, request));
  std::ignore = ReleaseIf(others, [](const BytesByMemory&) { return absl::OkStatus(); });
  return StoreRegardless(entries);
}

absl::Status DurableSession::Commit(const SessionFolder::Draft& draft, const Numbered& request) {
  if (request.number == 0) return folder_->Commit(draft);
  Manifest requests = requests_;
  std::vector<Manifest::Client>& clients = requests.clients;
  auto found = std::ranges::find(clients, request.client, &Manifest::Client::id);
  if (found == clients.end()) found = clients.insert(found, {request.client});
  std::rotate(found, found + 1, clients.end());
  clients.back().succeeded.Insert(request.number);
  clients.back().succeeded.KeepLatest();
  if (clients.size() > kRememberedClients) clients.erase(clients.begin());
  ASSIGN_OR_RETURN(const File file, requests.Write(draft.path() / kRequests));
  RETURN_IF_ERROR(file.Sync());
  RETURN_IF_ERROR(folder_->Commit(draft));
  requests_ = std::move(requests);
  return absl::OkStatus();
}

bool DurableSession::has_unsaved_changes() const {
  return has_folder_ && (has_new_stale() || lease_.load() > saved_lease_.load());
}

// After a failure, it is tried again only with the next change.
absl::Status DurableSession::SaveChangesLocked() {
  if (folder_ == nullptr) return absl::OkStatus();
  if (const Duration lease = lease_; lease > saved_lease_.load()) {
    if (folder_->SetLease({lease}).ok()) folder_->Sync().IgnoreError();
    saved_lease_ = lease;
  }
  return RemoveStale([&](const std::vector<std::string>& names)
                         ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                           std::vector<std::string> files(names.size());
                           std::ranges::transform(names, files.begin(), DurableFileOf);
                           if (folder_->is_gone()) return absl::OkStatus();
                           RETURN_IF_ERROR(ForgetHandover(*folder_));
                           return folder_->Erase(files);
                         });
}

absl::Status DurableSession::SaveChanges() {
  const Lock lock(mutex_);
  return SaveChangesLocked();
}

void DurableSession::RecallDamaged(const Names& names) {
  if (!has_damaged_) return;
  const Lock lock(damage_mutex_);
  for (const std::string_view name : names) {
    if (const auto found = damaged_.extract(DurableFileOf(name))) {
      Adopt({DurableEntry({std::string(name), {DType::kUint8, {0}}}, devices_.all()[0].get(), {},
                          DamageError(found.mapped()))});
    }
  }
  has_damaged_ = !damaged_.empty();
}

absl::Status DurableSession::PrepareToChange(const Names& names) {
  if (!has_folder_ || std::ranges::all_of(names, IsTemporary)) return absl::OkStatus();
  RecallDamaged(names);
  const bool has_files = std::ranges::any_of(names, [&](auto name) { return IsDurable(name); });
  return has_files ? CheckWritable() : absl::OkStatus();
}

std::vector<Resident> DurableSession::FindSaved(const Names& names) {
  RecallDamaged(names);
  std::vector<Resident> found;
  std::unordered_set<const Saved*> seen;
  for (const std::string_view name : names) {
    std::optional<Resident> tensor = Peek(name);
    const Saved* saved = tensor ? tensor->saved.get() : nullptr;
    if (saved != nullptr && saved->loss.ok() && seen.insert(saved).second) {
      found.push_back(*std::move(tensor));
    }
  }
  return found;
}

absl::Status DurableSession::Restore(const Resident& tensor, const SharedTensors& shared,
                                     const RunContext& context) {
  const Saved& saved = *tensor.saved;
  absl::StatusOr<Resident> read = saved.Read(shared, context);
  if (const Reason reason = ReasonOf(read.status());
      reason == Reason::kDamaged || reason == Reason::kTensorNotFound) {
    Resident lost = tensor;
    lost.saved = std::make_shared<Saved>();
    lost.saved->loss = read.status();
    lost.saved->file = saved.file;
    lost.saved->shared_name = saved.shared_name;
    read = std::move(lost);
  }
  RETURN_IF_ERROR(read.status());
  // If a store has just replaced the file, that has replaced the tensor too once this is locked.
  const Lock lock(mutex_);
  Rebind(saved.names, &saved, *read);
  return absl::OkStatus();
}

bool DurableSession::is_wanted() {
  const Lock lock(mutex_);
  if (folder_ == nullptr || !folder_->is_wanted()) return false;
  std::unordered_set<const Buffer*> seen;
  size_t bytes = 0;
  for (const auto& [name, tensor] : List().tensors) {
    const bool is_kept_elsewhere = tensor.is_durable || tensor.saved || tensor.buffer->is_shared();
    if (!is_kept_elsewhere && seen.insert(tensor.buffer.get()).second) {
      bytes += DiskBytesFor(tensor.buffer->size());
    }
  }
  std::error_code error;
  return state_.Reserve(tenant_, bytes, 0).ok() && space(folder_->path(), error).available > bytes;
}

bool DurableSession::Seal() {
  int64_t idle = 0;
  return at_work_.compare_exchange_strong(idle, INT64_MIN / 2);
}

void DurableSession::HandOver(std::vector<Manifest::Client> clients, Duration lease_left,
                              const SharedTensors& shared, const std::stop_token& stop) {
  const Lock lock(mutex_);
  const absl::Status claimed = ClaimUnlessSuperseded();
  if (claimed.ok()) {
    SaveChangesLocked().IgnoreError();
    WriteHandover({std::move(clients), List().tensors}, *folder_, state_, tenant_, shared, stop);
    state_.Leave(std::move(folder_), lease_left);
  } else {
    Log(Level::kWarning, "session not saved",
        {{"tenant", tenant_}, {"tensors", size()}, {"cause", std::string(claimed.message())}});
  }
  has_ended_ = true;
  Close();
}

absl::Status DurableSession::End(bool deletes_at_once) {
  Close();
  const Lock lock(mutex_);
  has_ended_ = true;
  const std::unique_ptr<SessionFolder> folder = std::move(folder_);
  if (folder == nullptr || folder->is_gone()) return absl::OkStatus();
  const absl::Status ended = folder->End();
  return deletes_at_once ? folder->Delete() : ended;
}

}  // namespace tensord
