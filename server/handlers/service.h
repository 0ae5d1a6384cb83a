// What the calls work on. Their handlers go from a request's bytes to the reply's, and know nothing
// of threads or completion queues.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>

#include <absl/status/statusor.h>
#include <grpcpp/support/byte_buffer.h>

#include "proto/wire_reader.h"
#include "proto/wire_writer.h"
#include "server/runtime/admission.h"
#include "server/runtime/caches.h"
#include "server/runtime/devices.h"
#include "server/runtime/sessions.h"
#include "server/runtime/shared.h"
#include "server/settings.h"

namespace tensord {

// Thread-safe.
struct Service {
  Service(const Settings& settings, const Devices& devices);

  // Gives all memory that was kept for reuse back to the system.
  void Trim() const;
  // The same if it would take the process past its limit once `coming` more bytes are in use.
  void TrimIfTight(size_t coming) const;

  const Settings& settings;
  const Devices& devices;
  Uptime uptime;
  Admission admission;
  Sessions sessions;
  Shared shared;
  Caches caches;
};

// One request. A handler may be run on it more than once: see Ticket.
struct Call {
  Service& service;
  std::string tenant;
  // Empty without the header. Null unless a session has that id.
  std::string session_id;
  std::shared_ptr<Session> session;
  SessionClient client;

  std::shared_ptr<Ticket> ticket;
  grpc::ByteBuffer request;
  std::stop_token stop;
  // The timer of max-run-time. Dropping it wakes a thread, so that is left until after the reply.
  std::shared_ptr<void> time_limit;
  std::chrono::nanoseconds queued{};
  WireWriter reply;
  // Taken at its first use, so that a reload cannot give one request parts of two sets.
  mutable std::shared_ptr<const SharedTensors> shared;

  // Looks for the session of `session_id`, which cannot expire while this call has it.
  void UseSession();

  // Reserves what the parsed request takes, and a worker if it is large.
  absl::StatusOr<Payloads> Parse(google::protobuf::Message& message) const;
  // The same for an upload's message, whose one copy is faster where it has just been received.
  absl::StatusOr<Payloads> ParseChunk(google::protobuf::Message& message) const;
  // The same for a list of names. One that is no longer than a session's needs no free memory.
  absl::StatusOr<Payloads> ParseNames(google::protobuf::Message& message) const;

  // For memory that is no tensor's and lasts as long as the call. Much of it means long work.
  absl::Status ReserveScratch(Lane lane, size_t bytes) const;

  // Fails, saying that `what` needs one, unless the call has a session.
  absl::Status RequireSession(std::string_view what) const;
  absl::StatusOr<Resident> FindResident(std::string_view name) const;

  // Unless it is larger than a message may be.
  absl::Status Reply(const google::protobuf::Message& message);
};

// The most that a polling thread takes on, in a request or a reply.
inline constexpr size_t kQuickBytes = 32 << 10;

}  // namespace tensord
