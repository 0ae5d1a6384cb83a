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

  // For memory that is no tensor's and lasts as long as the request. Much of it means long work.
  Outcome<> ReserveScratch(Lane lane, size_t bytes) const;

  // Fails, saying that `what` needs one, unless the request has a session.
  absl::Status RequireSession(std::string_view what) const;
  // The same for its client's sequence.
  absl::StatusOr<std::shared_ptr<Sequence>> RequireSequence(std::string_view what) const;
  Outcome<Resident> FindResident(std::string_view name) const;

  Runtime& runtime;
  std::string tenant;
  // Empty if the caller has named no session. Null unless a session has that id.
  std::string session_id;
  std::shared_ptr<Session> session;
  SessionClient client;

  std::shared_ptr<Ticket> ticket;
  std::stop_token stop;
  std::chrono::nanoseconds queued{};
  // Taken at its first use, so that a reload cannot give one request parts of two sets.
  mutable std::shared_ptr<const SharedTensors> shared;
};

}  // namespace tensord
