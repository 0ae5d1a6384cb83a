#include "server/handlers/service.h"

#include <algorithm>

#include "kernels/core/errors.h"
#include "proto/metadata.h"
#include "server/process.h"

namespace tensord {
namespace {

std::vector<Admission::Memory> MemoriesOf(const Devices& devices) {
  std::vector<Admission::Memory> memories;
  for (const auto& device : devices.all()) {
    memories.push_back({device->name(), device->memory_limit()});
  }
  return memories;
}

absl::StatusOr<Payloads> ParseWithin(const Call& call, google::protobuf::Message& message,
                                     size_t limit, size_t quick_limit, size_t uncounted = 0) {
  const size_t size = call.request.Length();
  if (size > limit) {
    return Error(Reason::kLimit,
                 "the request has {} bytes, and max-message-size is {}; send a large tensor with "
                 "Upload, in chunks",
                 size, call.service.settings.max_message_size);
  }
  if (size > quick_limit) RETURN_IF_ERROR(call.ticket->Reserve(Lane::kBrief));
  return Payloads::Parse(call.request, message, [&](size_t bytes) {
    return call.ReserveScratch(bytes > 4 * kQuickBytes ? Lane::kBrief : Lane::kPoller,
                               Minus(bytes, uncounted));
  });
}

}  // namespace

Service::Service(const Settings& settings, const Devices& devices)
    : settings(settings),
      devices(devices),
      admission(settings, MemoriesOf(devices),
                [this](const std::string& tenant) { caches.Clear(tenant); }),
      sessions(settings, admission, uptime),
      caches(settings.cache_size, admission) {}

void Service::Trim() const {
  for (const auto& device : devices.all()) device->Trim();
  ReleaseFreePages();
}

void Service::TrimIfTight(size_t coming) const {
  const size_t limit = settings.host_memory_limit;
  const size_t expected = ResidentBytes() + coming;
  // Trimming costs page faults later, so not for the sake of a little.
  if (expected > limit && expected > admission.Snapshot().memories[kHostMemory].used + limit / 8) {
    Trim();
  }
}

void Call::UseSession() {
  if (!session_id.empty()) session = service.sessions.Use(tenant, session_id, client);
}

absl::StatusOr<Payloads> Call::Parse(google::protobuf::Message& message) const {
  return ParseWithin(*this, message, service.settings.max_message_size, kQuickBytes);
}

absl::StatusOr<Payloads> Call::ParseChunk(google::protobuf::Message& message) const {
  return ParseWithin(*this, message, std::max(service.settings.max_message_size, kGrpcDefaultLimit),
                     kGrpcDefaultLimit);
}

absl::StatusOr<Payloads> Call::ParseNames(google::protobuf::Message& message) const {
  constexpr size_t kBytesPerName = 1024;
  return ParseWithin(*this, message, service.settings.max_message_size, kQuickBytes,
                     session != nullptr ? kBytesPerName * session->size() : 0);
}

absl::Status Call::ReserveScratch(Lane lane, size_t bytes) const {
  // A little is not counted, so that small requests can be read when memory is full.
  constexpr size_t kUncounted = 1 << 20;
  // Filling this much with small things takes tens of milliseconds.
  constexpr size_t kBrief = 8 << 20;
  return ticket->Reserve(bytes > kBrief ? Lane::kLong : lane,
                         {kHostMemory, bytes > kUncounted ? bytes : 0});
}

absl::Status Call::RequireSession(std::string_view what) const {
  if (session != nullptr) return absl::OkStatus();
  if (session_id.empty()) {
    return Error(Reason::kSessionNotFound,
                 "{} needs a session: open one, and send its id as tensord-session", what);
  }
  return Error(Reason::kSessionNotFound,
               "no session has this id: it was never opened here, was closed, outlived its lease, "
               "or was lost when the "
               "server restarted; open a new one and store its tensors again");
}

absl::StatusOr<Resident> Call::FindResident(std::string_view name) const {
  if (IsShared(name)) {
    if (shared == nullptr) shared = service.shared.Get();
    if (const auto found = shared->find(name); found != shared->end()) return found->second;
    return Error(Reason::kTensorNotFound, "there is no shared tensor {}{}", Quote(name),
                 service.settings.preload.empty() ? "; the server has no --preload" : "");
  }
  if (session == nullptr) return RequireSession("the name " + Quote(name));
  return session->Find(name, [&] { return ticket->Reserve(Lane::kLong); });
}

absl::Status Call::Reply(const google::protobuf::Message& message) {
  if (const size_t size = message.ByteSizeLong(); size > service.settings.max_message_size) {
    return Error(Reason::kLimit, "the reply would have {} bytes, and max-message-size is {}", size,
                 service.settings.max_message_size);
  }
  reply.Append(message);
  return absl::OkStatus();
}

}  // namespace tensord
