#include "client/cpp/connection.h"

#include <algorithm>
#include <limits>
#include <random>
#include <thread>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/rpc_method.h>

#include "proto/metadata.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord::detail {
namespace {

using Clock = std::chrono::system_clock;
using grpc::internal::RpcMethod;

Clock::time_point DeadlineOf(Timeout timeout) {
  return timeout ? Clock::now() + *timeout : Clock::time_point::max();
}

absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context) {
  if (status.ok()) return absl::OkStatus();
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(kReasonKey);
  v1::ErrorReason reason = v1::ERROR_REASON_UNSPECIFIED;
  if (found == trailers.end() ||
      !v1::ErrorReason_Parse(std::string(found->second.begin(), found->second.end()), &reason) ||
      reason == v1::ERROR_REASON_UNSPECIFIED) {
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
  return MakeError(static_cast<Reason>(reason), status.error_message());
}

// That is how a proxy's reset of the stream shows, when the server behind it has died.
absl::Status WithCutOffTold(const absl::Status& status, const grpc::ClientContext& context) {
  const bool cut_off = (absl::IsCancelled(status) || absl::IsInternal(status)) &&
                       context.GetServerTrailingMetadata().count(kReasonKey) == 0;
  return cut_off ? absl::UnavailableError(status.message()) : status;
}

// Doubles up to a limit. It is partly random, so that clients do not all come back at once.
std::chrono::milliseconds PauseBefore(int retry) {
  const int longest = 50 << std::min(retry, 5);
  std::random_device random;
  return std::chrono::milliseconds(std::uniform_int_distribution(longest / 2, longest)(random));
}

}  // namespace

absl::Status ByteStream::Finish() {
  const absl::Status status = FromGrpc(stream_->Finish(), context_);
  return is_cancelled_ ? status : WithCutOffTold(status, context_);
}

absl::Status Connection::Prepare(grpc::ClientContext& context, Deadline deadline) const {
  RETURN_IF_ERROR(refusal_);
  // gRPC would log the value, and abort.
  if (!std::ranges::all_of(token_, absl::ascii_isgraph)) {
    return Error(Reason::kCredentials, "a token is one word of printable ASCII characters");
  }
  if (!std::ranges::all_of(member_.session, absl::ascii_isgraph)) {
    return Error(Reason::kMalformed, "a session's id is one word of printable ASCII characters");
  }
  context.set_deadline(deadline);
  if (!token_.empty()) context.AddMetadata(kAuthorizationKey, "Bearer " + token_);
  if (member_.session.empty()) return absl::OkStatus();
  context.AddMetadata(kSessionKey, member_.session);
  context.AddMetadata(kClientKey, member_.client);
  if (const auto lease = member_.lease.count(); lease > 0) {
    context.AddMetadata(kLeaseKey, std::to_string(lease));
  }
  return absl::OkStatus();
}

absl::StatusOr<grpc::ByteBuffer> Connection::CallOnce(const char* method,
                                                      const grpc::ByteBuffer& request,
                                                      Deadline deadline) const {
  grpc::ClientContext context;
  RETURN_IF_ERROR(Prepare(context, deadline));
  grpc::ByteBuffer reply;
  // What a generated stub calls.
  const absl::Status status =
      FromGrpc(grpc::internal::BlockingUnaryCall(channel_.get(), {method, RpcMethod::NORMAL_RPC},
                                                 &context, request, &reply),
               context);
  if (status.ok()) return reply;
  return WithCutOffTold(status, context);
}

// gRPC 1.51 now and then gives up on a good connection, having lost connect's errno. Nothing was
// sent, so a call can wait a moment for gRPC's next try.
bool Connection::ConnectsSoon(Deadline deadline) const {
  return channel_->WaitForConnected(
      std::min(deadline, Clock::now() + std::chrono::milliseconds(500)));
}

// A session has only its own server, which has refused for good or has lost what was on its GPU.
bool Connection::MayPass(const absl::Status& status) const {
  const Reason reason = ReasonOf(status);
  if (reason == Reason::kOverloaded || reason == Reason::kDeviceLost)
    return member_.session.empty();
  return absl::IsUnavailable(status);
}

absl::Status Connection::Retry(Timeout timeout,
                               absl::FunctionRef<absl::Status(Timeout)> attempt) const {
  const Deadline deadline = DeadlineOf(timeout);
  absl::Status status = attempt(timeout);
  Clock::time_point last_seen = Clock::now();
  for (int retry = 0; retries_ > 0 && MayPass(status); ++retry) {
    // A server that is stopping may take long to save its sessions.
    if (ReasonOf(status) == Reason::kDraining) last_seen = Clock::now();
    // One that has left the pings unanswered has had its time.
    if (absl::StrContains(status.message(), "keepalive") ||
        absl::StrContains(status.message(), "ping timeout")) {
      last_seen -= member_.patience;
    }
    // Another server may hold the session until it has drained.
    const auto patience = member_.patience * (ReasonOf(status) == Reason::kSessionHeld ? 3 : 1);
    const Clock::time_point next = Clock::now() + PauseBefore(retry);
    if (next >= deadline || (retry >= retries_ && next > last_seen + patience)) break;
    channel_->WaitForConnected(next);  // gRPC 1.51 reconnects only while some thread waits.
    std::this_thread::sleep_until(next);
    if (timeout) timeout = std::chrono::ceil<std::chrono::milliseconds>(deadline - next);
    status = attempt(timeout);
  }
  return status;
}

absl::StatusOr<grpc::ByteBuffer> Connection::Call(const char* method,
                                                  const grpc::ByteBuffer& request,
                                                  Timeout timeout) const {
  RETURN_IF_ERROR(CheckSendable(request));
  absl::StatusOr<grpc::ByteBuffer> reply;
  bool is_first = true;
  RETURN_IF_ERROR(Retry(timeout, [&](Timeout left) {
    const Deadline deadline = DeadlineOf(left);
    reply = CallOnce(method, request, deadline);
    if (std::exchange(is_first, false) &&
        absl::StartsWith(reply.status().message(), "failed to connect") && ConnectsSoon(deadline)) {
      reply = CallOnce(method, request, deadline);
    }
    return reply.status();
  }));
  return reply;
}

absl::StatusOr<std::unique_ptr<ByteStream>> Connection::Open(const char* method,
                                                             Timeout timeout) const {
  const Deadline deadline = DeadlineOf(timeout);
  auto call = std::make_unique<ByteStream>();
  RETURN_IF_ERROR(Prepare(call->context_, deadline));
  ConnectsSoon(deadline);
  call->stream_.reset(
      grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
          channel_.get(), {method, RpcMethod::BIDI_STREAMING}, &call->context_));
  return call;
}

absl::Status CheckSendable(const grpc::ByteBuffer& request) {
  if (request.Length() <= std::numeric_limits<int>::max()) return absl::OkStatus();
  return Error(Reason::kLimit,
               "the request has {} bytes, and a message holds less than 2 GiB; use Upload",
               request.Length());
}

}  // namespace tensord::detail
