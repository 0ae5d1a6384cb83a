#include "server/runtime/state/handover.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include <unistd.h>

#include "kernels/core/errors.h"
#include "server/runtime/state/saved.h"
#include "server/runtime/state/tensor_files.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

constexpr const char* kManifest = "handover.json";
constexpr const char* kFilePrefix = "handed-";

// The tensors that share a buffer.
using Group = std::vector<const Session::Entry*>;

// The smallest come first, so that as many as possible are saved.
std::vector<Group> GroupsOf(const std::vector<Session::Entry>& tensors) {
  std::unordered_map<const Buffer*, Group> by_buffer;
  for (const Session::Entry& entry : tensors)
    by_buffer[entry.second.buffer.get()].push_back(&entry);
  std::vector<Group> groups;
  for (auto& [buffer, group] : by_buffer) {
    const auto is_durable = [](const Session::Entry* entry) { return entry->second.is_durable; };
    if (!std::ranges::all_of(group, is_durable)) groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, {}, [](const Group& group) { return group[0]->second.buffer->size(); });
  return groups;
}

class Writer {
 public:
  Writer(const Path& folder, StateDir& state, const std::string& tenant,
         const SharedTensors& shared, const std::stop_token& stop)
      : folder_(folder), state_(state), tenant_(tenant), stop_(stop) {
    for (const auto& [name, tensor] : shared) shared_[tensor.buffer.get()] = name;
  }

  // The manifest comes first. The next server then knows of the tensors whose files are missing.
  void Write(const Handover& handover) {
    const std::vector<Group> groups = GroupsOf(handover.tensors);
    Manifest manifest{handover.clients};
    for (const Group& group : groups) manifest.elements.push_back(Describe(group));
    const absl::Status listed = manifest.Write(folder_ / kManifest).status();
    absl::Status status = listed;
    for (size_t i = 0; i < groups.size(); ++i) {
      const Manifest::Elements& elements = manifest.elements[i];
      const Resident& tensor = groups[i][0]->second;
      const bool needs_a_file =
          tensor.saved == nullptr && !elements.file.empty() && !Exists(folder_ / elements.file);
      if (needs_a_file && status.ok()) status = WriteElements(tensor, folder_ / elements.file);
      if (!listed.ok() || (needs_a_file && !status.ok())) NoteLoss(elements);
    }
    if (lost_ == 0) return;
    Log(Level::kWarning, "tensors not saved",
        {{"tenant", tenant_},
         {"tensors", lost_},
         {"bytes", lost_bytes_},
         {"names", Shorten(lost_names_, kMostLogged)},
         {"cause",
          absl::IsCancelled(status) ? "drain-time has run out" : std::string(status.message())}});
  }

 private:
  static constexpr size_t kMostLogged = 1000;

  Manifest::Elements Describe(const Group& group) {
    const Resident& first = group[0]->second;
    Manifest::Elements elements{first.buffer->size(), first.device->name()};
    // Whether the elements are on disk already, so that a durable tensor can go on sharing them.
    bool is_there = true;
    if (const std::shared_ptr<Saved>& saved = first.saved) {
      saved->owns_file = false;
      elements = {saved->bytes, elements.device, saved->file.filename(), saved->shared_name,
                  saved->checksum};
    } else {
      is_there = !ReferToShared(first, elements) && Link(group, elements);
    }
    for (const Session::Entry* entry : group) {
      const auto& [name, tensor] = *entry;
      if (tensor.is_durable && !is_there) continue;
      elements.tensors.push_back({name, tensor.type, tensor.view, tensor.is_durable});
    }
    return elements;
  }

  // Every session may name the operator's tensors, and the next server has them too.
  bool ReferToShared(const Resident& tensor, Manifest::Elements& elements) {
    const auto found = shared_.find(tensor.buffer.get());
    if (found == shared_.end()) return false;
    const absl::StatusOr<std::string> checksum = ChecksumOf(tensor.buffer, {*tensor.device, stop_});
    if (!checksum.ok()) return false;
    elements.shared_name = found->second;
    elements.checksum = *checksum;
    return true;
  }

  // Names a file for the elements, and has it stand for that of a durable tensor if it can.
  bool Link(const Group& group, Manifest::Elements& elements) const {
    elements.file = RandomName(kFilePrefix) + ".safetensors";
    return std::ranges::any_of(group, [&](const Session::Entry* entry) {
      return entry->second.is_durable && !entry->second.view &&
             link((folder_ / DurableFileOf(entry->first)).c_str(),
                  (folder_ / elements.file).c_str()) == 0;
    });
  }

  // It is not synced, which would take the others' time. The checksum finds what a power cut tears.
  absl::Status WriteElements(const Resident& tensor, const Path& path) {
    RETURN_IF_ERROR(CheckNotStopped(stop_));
    const size_t size = tensor.buffer->size();
    ASSIGN_OR_RETURN(const auto room, state_.Reserve(tenant_, DiskBytesFor(size), 0));
    const DType dtype = tensor.type.dtype;
    const Resident all{
        {dtype, {static_cast<int64_t>(size / SizeOf(dtype))}}, tensor.buffer, tensor.device};
    absl::Status status = WriteTensorFile(path, "", all, {*tensor.device, stop_}).status();
    if (!status.ok()) Remove(path).IgnoreError();
    return status;
  }

  void NoteLoss(const Manifest::Elements& elements) {
    lost_bytes_ += elements.bytes;
    for (const Manifest::Tensor& tensor : elements.tensors) {
      if (tensor.is_durable) continue;
      if (lost_names_.size() <= kMostLogged) lost_names_ += (lost_ > 0 ? ", " : "") + tensor.name;
      ++lost_;
    }
  }

  const Path& folder_;
  StateDir& state_;
  const std::string& tenant_;
  const std::stop_token& stop_;
  std::unordered_map<const Buffer*, std::string> shared_;
  uint64_t lost_ = 0;
  uint64_t lost_bytes_ = 0;
  std::string lost_names_;
};

}  // namespace

std::string DurableFileOf(std::string_view name) { return Digest(name) + ".safetensors"; }

Device* DeviceOrDefault(const Devices& devices, const std::string& name) {
  return devices.Find(name).value_or(&devices.preferred());
}

void WriteHandover(const Handover& handover, const SessionFolder& folder, StateDir& state,
                   const std::string& tenant, const SharedTensors& shared,
                   const std::stop_token& stop) {
  Writer(folder.path(), state, tenant, shared, stop).Write(handover);
}

absl::Status ForgetHandover(SessionFolder& folder) {
  ASSIGN_OR_RETURN(const bool is_there, FindPath(folder.path() / kManifest));
  return is_there ? folder.Erase(std::array{std::string(kManifest)}) : absl::OkStatus();
}

absl::StatusOr<Handover> TakeHandover(SessionFolder& folder, const Devices& devices) {
  ASSIGN_OR_RETURN(std::optional<Manifest> found, Manifest::Read(folder.path() / kManifest));
  if (!ForgetHandover(folder).ok()) return Handover();
  const bool is_found = found.has_value();
  Manifest manifest = std::move(found).value_or(Manifest());
  Handover handover{std::move(manifest.clients), {}, is_found};
  std::set<Path> listed;
  for (Manifest::Elements& elements : manifest.elements) {
    const auto saved = std::make_shared<Saved>();
    saved->bytes = elements.bytes;
    saved->shared_name = elements.shared_name;
    saved->checksum = elements.checksum;
    if (!elements.file.empty()) listed.insert(saved->file = folder.path() / elements.file);
    saved->owns_file = !elements.file.empty();
    const BufferPtr none = Buffer::OnHeap(0);
    for (auto& [name, type, view, is_durable] : elements.tensors) {
      if (is_durable && !Exists(saved->file)) continue;  // It has a file of its own.
      saved->names.push_back(name);
      handover.tensors.emplace_back(
          name,
          Resident{type, none, DeviceOrDefault(devices, elements.device), view, is_durable, saved});
    }
  }
  for (const Path& file : ListFolder(folder.path())) {
    const bool is_left_over = file.filename().string().starts_with(kFilePrefix);
    if (is_left_over && !listed.contains(file)) Remove(file).IgnoreError();
  }
  return handover;
}

}  // namespace tensord
