#include "server/runtime/request.h"

#include "kernels/core/errors.h"
#include "proto/metadata.h"

namespace tensord {

void Request::UseSession() {
  if (!session_id.empty()) session = runtime.sessions.Use(tenant, session_id, client);
}

Outcome<> Request::ReserveScratch(Lane lane, size_t bytes) const {
  // A little is not counted, so that small requests can be read when memory is full.
  constexpr size_t kUncounted = 1 << 20;
  // Filling this much with small things takes tens of milliseconds.
  constexpr size_t kBrief = 8 << 20;
  return ticket->Reserve(bytes > kBrief ? Lane::kLong : lane,
                         {kHostMemory, bytes > kUncounted ? bytes : 0});
}

absl::Status Request::RequireSession(std::string_view what) const {
  if (session != nullptr) return absl::OkStatus();
  if (session_id.empty()) {
    return Error(Reason::kSessionNotFound,
                 "{} needs a session: open one, and send its id as tensord-session", what);
  }
  return Error(Reason::kSessionNotFound,
               "no session has this id: it was never opened here, was closed, outlived its lease, "
               "or was lost when the server restarted; open a new one and store its tensors again");
}

absl::StatusOr<std::shared_ptr<Sequence>> Request::RequireSequence(std::string_view what) const {
  RETURN_IF_ERROR(RequireSession(what));
  if (client.id.empty())
    return Error(Reason::kMalformed, "{} needs the header {}", what, kClientKey);
  if (auto sequence = runtime.sessions.SequenceOf(tenant, session_id, client.id)) return sequence;
  return Error(Reason::kOverloaded, "the session is closing, or its tenant has too many clients");
}

Outcome<Resident> Request::FindResident(std::string_view name) const {
  if (IsShared(name)) {
    if (shared == nullptr) shared = runtime.shared.Get();
    if (const auto found = shared->find(name); found != shared->end()) return found->second;
    return Error(Reason::kTensorNotFound, "there is no shared tensor {}{}", Quote(name),
                 runtime.settings.preload.empty() ? "; the server has no --preload" : "");
  }
  if (session == nullptr) return RequireSession("the name " + Quote(name));
  return session->Find(name, [&] { return ticket->Reserve(Lane::kLong); });
}

}  // namespace tensord
