#include "server/runtime/request.h"

#include <absl/cleanup/cleanup.h>

#include "kernels/core/errors.h"
#include "proto/metadata.h"
#include "server/runtime/state/saved.h"

namespace tensord {

void Request::UseSession() {
  if (!session_id.empty()) session = runtime.sessions.Use(tenant, session_id, client);
  has_looked_on_disk = false;
}

Outcome<> Request::RecoverSession() {
  const bool may_be_there = !session_id.empty() && runtime.sessions.are_durable();
  if (session != nullptr || !may_be_there || has_looked_on_disk) return absl::OkStatus();
  RETURN_UNLESS_DONE(ticket->Reserve(Lane::kBrief));
  RETURN_IF_ERROR(runtime.sessions.Recover(tenant, session_id));
  UseSession();
  has_looked_on_disk = true;
  return absl::OkStatus();
}

Outcome<> Request::WorkInSession(absl::FunctionRef<Outcome<>()> work) const {
  if (session == nullptr) return work();
  if (!session->Enter()) return DrainingError();
  const absl::Cleanup exit = [this] { session->Exit(); };
  return work();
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
  return Error(
      Reason::kSessionNotFound,
      "no session has this id: it was never opened here, was closed, outlived its lease, "
      "or was lost when the server restarted {}; open a new one and store its tensors again",
      runtime.sessions.are_durable() ? "without having saved it" : "with --state-dir none");
}

absl::StatusOr<std::shared_ptr<Sequence>> Request::RequireSequence(std::string_view what) const {
  RETURN_IF_ERROR(RequireSession(what));
  if (client.id.empty())
    return Error(Reason::kMalformed, "{} needs the header {}", what, kClientKey);
  return runtime.sessions.SequenceOf(tenant, session_id, client.id);
}

Outcome<> Request::Once(uint64_t sequence, absl::FunctionRef<Outcome<>()> work) const {
  if (sequence == 0) return work();
  ASSIGN_OR_RETURN(const std::shared_ptr<Sequence> numbers, RequireSequence("sequence"));
  return numbers->Run(
      sequence, [&] { return ticket->Reserve(Lane::kLong); }, work);
}

Outcome<> Request::Restore(const Names& names) const {
  if (session->FindSaved(names).empty()) return absl::OkStatus();
  RETURN_UNLESS_DONE(ticket->Reserve(Lane::kLong));
  const Lock lock(session->restoring());
  const std::vector<Resident> tensors = session->FindSaved(names);
  BytesByMemory memory;
  for (const Resident& tensor : tensors) {
    if (tensor.saved->shared_name.empty()) memory.Add(tensor.device->memory(), tensor.saved->bytes);
  }
  RETURN_UNLESS_DONE(ticket->Reserve(Lane::kLong, memory));
  runtime.TrimIfTight(memory[kHostMemory]);
  for (const Resident& tensor : tensors) {
    RETURN_IF_ERROR(
        session->Restore(tensor, *runtime.shared.Get(), {*tensor.device, stop, ticket}));
  }
  ticket = ticket->Renew(tenant);
  return Outcome<>::MustWait();
}

const ModelSet& Request::Models() const {
  if (models == nullptr) models = runtime.models.Get();
  return *models;
}

Outcome<Resident> Request::FindResident(std::string_view name) const {
  if (IsShared(name)) {
    if (shared == nullptr) shared = runtime.shared.Get();
    if (const auto found = shared->find(name); found != shared->end()) return found->second;
    return Error(Reason::kTensorNotFound, "there is no shared tensor {}{}", Quote(name),
                 runtime.settings.preload.empty() ? "; the server has no --preload" : "");
  }
  if (session == nullptr) return RequireSession("the name " + Quote(name));
  if (session->is_recovered()) RETURN_UNLESS_DONE(Restore({name}));
  Outcome<Resident> found = session->Find(name, [&] { return ticket->Reserve(Lane::kLong); });
  if (found.failed() && ReasonOf(found.error()) == Reason::kTensorNotFound &&
      session->has_crashed()) {
    return Error(Reason::kTensorNotFound,
                 "{}; if it had one that was not durable, that was lost when an earlier server "
                 "crashed or could not save it",
                 std::string(found.error().message()));
  }
  ASSIGN_IF_DONE(Resident tensor, std::move(found));
  if (tensor.saved == nullptr) return tensor;
  if (tensor.saved->loss.ok()) return Outcome<>::MustWait();  // It has only just been found.
  return InContext("the tensor " + Quote(name), tensor.saved->loss);
}

}  // namespace tensord
