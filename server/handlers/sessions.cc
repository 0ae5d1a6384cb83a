#include <algorithm>
#include <array>

#include <fmt/ranges.h>
#include <google/protobuf/util/time_util.h>
#include <openssl/rand.h>

#include "kernels/core/errors.h"
#include "proto/metadata.h"
#include "server/handlers/describe.h"
#include "server/handlers/handlers.h"

namespace tensord::handlers {
namespace {

using google::protobuf::util::TimeUtil;

absl::StatusOr<Settings::Duration> DecodeLease(const google::protobuf::Duration& lease) {
  if (lease.seconds() < 0 || lease.nanos() < 0) {
    return Error(Reason::kValue, "a lease may not be negative");
  }
  const std::chrono::seconds whole(std::min(lease.seconds(), TimeUtil::kDurationMaxSeconds + 0));
  return whole + std::chrono::ceil<Settings::Duration>(std::chrono::nanoseconds(lease.nanos()));
}

absl::StatusOr<std::string> RandomId() {
  std::array<unsigned char, 16> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) {
    return absl::InternalError("the system has no random numbers");
  }
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

Session::Listing List(const SharedTensors& shared) {
  Session::Listing listing{{shared.begin(), shared.end()}};
  for (const auto& entry : shared) listing.bytes += entry.second.buffer->size();
  return listing;
}

}  // namespace

Outcome<> OpenSession(Call& call) {
  v1::OpenSessionRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  ASSIGN_OR_RETURN(const Settings::Duration lease, DecodeLease(request.lease()));
  v1::OpenSessionResponse response;
  ASSIGN_OR_RETURN(*response.mutable_session_id(),
                   call.session_id.empty() ? RandomId() : call.session_id);
  ASSIGN_OR_RETURN(
      const Sessions::Opened opened,
      call.runtime.sessions.Open(call.tenant, response.session_id(), lease, call.client));
  *response.mutable_lease() = TimeUtil::MillisecondsToDuration(opened.lease.count());
  *response.mutable_client_lease() = TimeUtil::MillisecondsToDuration(opened.client_lease.count());
  response.set_created(opened.created);
  response.set_durable(call.runtime.sessions.are_durable());
  return call.Reply(response);
}

// Neither memory nor max-message-size may keep a client from finding what to release. What this
// takes is bounded by max-tensors.
Outcome<> GetSession(Call& call) {
  constexpr size_t kQuickTensors = 64;
  v1::GetSessionRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  if (!call.session_id.empty()) RETURN_IF_ERROR(call.RequireSession("GetSession"));
  const std::shared_ptr<const SharedTensors> shared = call.runtime.shared.Get();
  const size_t count = call.session != nullptr ? call.session->size() : shared->size();
  if (count > kQuickTensors) RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief));
  const Session::Listing listing = call.session != nullptr ? call.session->List() : List(*shared);
  for (const auto& [name, tensor] : listing.tensors) {
    v1::GetSessionResponse part;
    *part.add_tensors() = Describe(name, tensor);
    call.reply.Append(part);
  }
  v1::GetSessionResponse rest;
  rest.set_bytes(listing.bytes);
  return call.Reply(rest);
}

Outcome<> CloseSession(Call& call) {
  v1::CloseSessionRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  RETURN_IF_ERROR(call.RequireSession("CloseSession"));
  RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief));
  if (call.session->HasDurable()) RETURN_IF_ERROR(call.session->CheckWritable());
  return call.runtime.sessions.Close(call.tenant, call.session_id);
}

Outcome<> LeaveSession(Call& call) {
  v1::LeaveSessionRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  if (call.client.id.empty()) {
    return Error(Reason::kMalformed, "LeaveSession needs the headers {} and {}", kSessionKey,
                 kClientKey);
  }
  if (call.session == nullptr) return absl::OkStatus();
  // Freeing tensors can be slow.
  if (call.session->HasAny(request.close_if_alone() ? "" : TemporaryPrefix(call.client.id))) {
    RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief));
  }
  call.runtime.sessions.Leave(call.tenant, call.session_id, call.client.id,
                              request.close_if_alone());
  return absl::OkStatus();
}

Outcome<> Release(Call& call) {
  v1::ReleaseRequest request;
  RETURN_UNLESS_DONE(call.ParseNames(request));
  const Names names(request.names().begin(), request.names().end());
  RETURN_IF_ERROR(CheckReleasable(names));
  RETURN_IF_ERROR(call.RequireSession("Release"));
  const bool may_have_files =
      call.session->has_folder() && !std::ranges::all_of(names, IsTemporary);
  if (may_have_files) RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief));
  RETURN_IF_ERROR(call.session->PrepareToChange(names));
  RETURN_UNLESS_DONE(call.session->ReleaseIf(names, [&](const BytesByMemory& freed) {
    constexpr size_t kSlowToUnmap = 64 << 20;
    return call.ticket->Reserve(freed[kHostMemory] > kSlowToUnmap ? Lane::kBrief : Lane::kPoller);
  }));
  return may_have_files ? call.session->SaveChanges() : absl::OkStatus();
}

Outcome<> Settle(Call& call) {
  v1::SettleRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  ASSIGN_OR_RETURN(const std::shared_ptr<Sequence> sequence, call.RequireSequence("Settle"));
  const auto [completed, is_running] = sequence->Settle(request.through());
  v1::SettleResponse response;
  response.set_completed(completed);
  response.set_running(is_running);
  return call.Reply(response);
}

}  // namespace tensord::handlers
