// One request as the runtime sees it: whose it is, what it holds, and what ends it early.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include <absl/status/status.h>

#include "server/runtime/outcome.h"
#include "server/runtime/runtime.h"
#include "server/runtime/ticket.h"

namespace tensord {

// The most that a polling thread takes on, in a request or a reply.
inline constexpr size_t kQuickBytes = 32 << 10;

// Its work may be begun more than once: see Ticket.
struct Request {
  explicit Request(Runtime& runtime) : runtime(runtime) {}

  // Looks for the session of `session_id`, which cannot expire while this request has it.
  void UseSession();
  // Looks for it on disk, once, if it is not open.
  Outcome<> RecoverSession();
  // Keeps its session from being handed over meanwhile, and fails if that has begun.
  Outcome<> WorkInSession(absl::FunctionRef<Outcome<>()> work) const;

  // For memory that is no tensor's and lasts as long as the request. Much of it means long work.
  Outcome<> ReserveScratch(Lane lane, size_t bytes) const;

  // Fails, saying that `what` needs one, unless the request has a session.
  absl::Status RequireSession(std::string_view what) const;
  // The same for its client's sequence.
  absl::StatusOr<std::shared_ptr<Sequence>> RequireSequence(std::string_view what) const;
  // Does the work unless a request of that number has done it. The number 0 stands for none.
  Outcome<> Once(uint64_t sequence, absl::FunctionRef<Outcome<>()> work) const;

  const ModelSet& Models() const;
  Outcome<Resident> FindResident(std::string_view name) const;
  // Reads those of the session's tensors that are only on disk. The request then begins again.
  Outcome<> Restore(const Names& names) const;

  Runtime& runtime;
  std::string tenant;
  // Empty if the caller has named no session. Null unless a session has that id.
  std::string session_id;
  std::shared_ptr<DurableSession> session;
  bool has_looked_on_disk = false;
  SessionClient client;

  mutable std::shared_ptr<Ticket> ticket;
  std::stop_token stop;
  std::chrono::nanoseconds queued{};
  // Taken at its first use, so that a reload cannot give one request parts of two sets.
  mutable std::shared_ptr<const SharedTensors> shared;
  mutable std::shared_ptr<const ModelSet> models;
};

}  // namespace tensord
