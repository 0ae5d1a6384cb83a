#include "server/transport/calls.h"

#include <array>
#include <new>
#include <utility>

#include <boost/asio/steady_timer.hpp>

#include "server/handlers/handlers.h"
#include "server/handlers/transfer.h"
#include "server/telemetry/log.h"
#include "server/telemetry/metrics.h"
#include "server/transport/auth.h"

namespace tensord {
namespace {

namespace asio = boost::asio;

// Calls `action` on the thread of `events` after `time`, unless the result has been dropped by
// then.
template <class Action>
std::shared_ptr<void> After(Clock::duration time, asio::io_context& events, Action action) {
  auto timer = std::make_shared<asio::steady_timer>(events, time);
  timer->async_wait([action](boost::system::error_code dropped) {
    if (!dropped) action();
  });
  return timer;
}

// A client cancels its call at the deadline, which it may have sent rounded up by a hundredth.
absl::Status WithDeadlineTold(const absl::Status& status, const Rpc& rpc, Clock::duration elapsed) {
  if (!absl::IsCancelled(status)) return status;
  const auto slack = elapsed / 50 + std::chrono::milliseconds(5);
  if (rpc.context.deadline() > std::chrono::system_clock::now() + slack) return status;
  return absl::DeadlineExceededError("the call's deadline passed");
}

// Between a stream's coroutine and the one that ends it when it is idle. Both use it on the poller.
struct Idleness {
  bool reading = false;
  bool ended = false;
};

// A Read cannot be interrupted, but the call can be finished beside it.
Task<> EndWhenDrained(std::shared_ptr<Rpc> rpc, std::shared_ptr<Idleness> stream,
                      std::stop_token draining) {
  co_await rpc->DoneOr(std::move(draining));
  if (!stream->reading || rpc->done.stop_requested()) co_return;
  stream->ended = true;
  const absl::Status status = DrainingError();
  co_await rpc->Finish(status);
}

}  // namespace

std::span<const Calls::Method> Calls::Methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"Execute", &Calls::Unary, handlers::Execute},
      {"Run", &Calls::Unary, handlers::Run},
      {"Explain", &Calls::Unary, handlers::Explain},
      {"Stream", &Calls::Stream},
      {"OpenSession", &Calls::Unary, handlers::OpenSession},
      {"GetSession", &Calls::Unary, handlers::GetSession},
      {"CloseSession", &Calls::Unary, handlers::CloseSession},
      {"LeaveSession", &Calls::Unary, handlers::LeaveSession},
      {"Upload", &Calls::Upload},
      {"Download", &Calls::Download},
      {"Release", &Calls::Unary, handlers::Release},
      {"ListOps", &Calls::Unary, handlers::ListOps},
      {"GetServerInfo", &Calls::Unary, handlers::GetServerInfo},
  });
  return kMethods;
}

Calls::Calls(RpcServer::Parts parts, Connections& connections, Stalls& stalls,
             std::stop_source draining)
    : parts_(std::move(parts)),
      settings_(parts_.service.settings),
      connections_(connections),
      stalls_(stalls),
      draining_(std::move(draining)),
      intake_(settings_),
      workers_(2 * settings_.most_workers()) {}  // Brief and long.

Task<> Calls::Serve(std::shared_ptr<Rpc> rpc, const Method& method) {
  ++running_;
  const Clock::time_point start = Clock::now();
  Call call{parts_.service};
  absl::Status status = Identify(*rpc, call);
  absl::StatusOr<std::shared_ptr<void>> stream;
  if (status.ok() && method.handler == nullptr) {
    status = (stream = CountStream(call.tenant)).status();
  }
  if (status.ok()) {
    Flow flow = (this->*method.flow)(rpc, call, method);  // As one expression it crashes g++ 15.
    status = co_await flow;
  } else {
    co_await rpc->Finish(status);
  }
  Record(method.name, *rpc, call, status, start);
  --running_;
}

Calls::Flow Calls::Unary(const std::shared_ptr<Rpc>& rpc, Call& call, const Method& method) {
  absl::Status status = co_await ReadOnlyRequest(*rpc, call);
  if (status.ok()) status = co_await Handle(*rpc, call, method.handler);
  co_return co_await Conclude(rpc, call, std::move(status));
}

// Nothing is read until the last reply is on its way, so a client that does not read stops the
// stream.
Calls::Flow Calls::Stream(const std::shared_ptr<Rpc>& rpc, Call& call, const Method& /*method*/) {
  const auto idleness = std::make_shared<Idleness>();
  rpc->poller.Spawn(EndWhenDrained(rpc, idleness, draining_.get_token()));
  absl::Status last;
  const auto handler = [&last](Call& request) { return handlers::Streamed(request, !last.ok()); };
  bool open = true;
  while (open && !draining_.stop_requested()) {
    idleness->reading = true;
    open = co_await rpc->Read(call.request);
    idleness->reading = false;
    if (idleness->ended) co_return DrainingError();
    if (!open) break;

    const Clock::time_point start = Clock::now();
    // The session may have been opened or closed since the last request.
    call.UseSession();
    last = co_await Handle(*rpc, call, handler);
    if (!last.ok()) {
      v1::StreamResponse failure;
      *failure.mutable_error() = ToWire(last);
      call.reply.Append(failure);
    }
    open = co_await Send(rpc, call, /*is_last=*/false);
    Record("StreamRequest", *rpc, call, last, start);
  }
  const absl::Status status = open ? DrainingError() : absl::OkStatus();
  const bool sent = co_await rpc->Finish(status);
  co_return sent ? status : CancelledError();
}

Calls::Flow Calls::Upload(const std::shared_ptr<Rpc>& rpc, Call& call, const Method& /*method*/) {
  std::optional<tensord::Upload> upload(std::in_place);
  const auto receive = [&upload](Call& message) { return upload->Receive(message); };
  const auto finish = [&upload](Call& end) { return upload->Finish(end); };
  absl::Status status;
  while (status.ok()) {
    const bool more = co_await ReadInTime(*rpc, call);
    if (!more) break;
    status = co_await Handle(*rpc, call, receive);
  }
  if (status.ok()) {
    const bool alive = co_await rpc->IsAlive();
    status = CancelledError();
    if (alive) status = co_await Handle(*rpc, call, finish);
  }
  upload.reset();  // By the time the client hears of a failure, the memory is back.
  co_return co_await Conclude(rpc, call, std::move(status));
}

Calls::Flow Calls::Download(const std::shared_ptr<Rpc>& rpc, Call& call, const Method& /*method*/) {
  tensord::Download download;
  const auto handler = [&download](Call& next) { return download.Send(next); };
  absl::Status status = co_await ReadOnlyRequest(*rpc, call);
  while (status.ok()) {
    status = co_await Handle(*rpc, call, handler);
    if (!status.ok() || download.finished()) break;
    const bool sent = co_await Send(rpc, call, /*is_last=*/false);
    if (!sent) status = CancelledError();
  }
  download = {};
  co_return co_await Conclude(rpc, call, std::move(status));
}

Calls::Flow Calls::Conclude(const std::shared_ptr<Rpc>& rpc, Call& call, absl::Status status) {
  if (!status.ok()) {
    co_await rpc->Finish(status);
    co_return status;
  }
  const bool sent = co_await Send(rpc, call, /*is_last=*/true);
  co_return sent ? status : CancelledError();
}

absl::Status Calls::Identify(Rpc& rpc, Call& call) const {
  ASSIGN_OR_RETURN(call.tenant, parts_.auth.TenantOf(rpc.context));
  rpc.connection = connections_.Use(rpc.context.peer(), call.tenant);
  if (draining_.stop_requested()) return DrainingError();
  call.session_id = rpc.Header(kSessionKey);
  if (call.session_id.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(call.client, DecodeClient(rpc.Header(kClientKey), rpc.Header(kLeaseKey)));
  call.UseSession();
  return absl::OkStatus();
}

// Until the result is dropped.
absl::StatusOr<std::shared_ptr<void>> Calls::CountStream(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  size_t& count = streams_[tenant];
  if (count >= settings_.max_streams) {
    return Error(Reason::kLimit,
                 "max-streams is {}, and so many streams, uploads and downloads are open",
                 settings_.max_streams);
  }
  ++count;
  return std::shared_ptr<void>(this, [this, &count](void*) {
    const std::lock_guard lock(mutex_);
    --count;
  });
}

Task<bool> Calls::ReadInTime(Rpc& rpc, Call& call) {
  const Stalls::Watch watch(stalls_, rpc, call.tenant, Stalls::Cause::kRequest);
  co_return co_await rpc.Read(call.request);
}

Calls::Flow Calls::ReadOnlyRequest(Rpc& rpc, Call& call) {
  Signal turn(rpc.poller);
  const auto wake = [&turn] { turn.Notify(); };
  Intake::Pass pass(
      intake_, call.tenant, [&rpc] { return rpc.context.peer(); }, wake);
  absl::StatusOr<bool> ready;
  while ((ready = pass.IsItsTurn()).ok() && !*ready) {
    const std::stop_callback on_done(rpc.done.get_token(), wake);
    co_await turn.Wait(Intake::kPatience / 2);
    if (rpc.done.stop_requested()) co_return CancelledError();
  }
  if (!ready.ok()) co_return ready.status();
  const bool came = co_await ReadInTime(rpc, call);
  if (came) co_return absl::OkStatus();
  const bool alive = co_await rpc.IsAlive();
  co_return alive ? Error(Reason::kMalformed, "the call ended without a request")
                  : CancelledError();
}

// Runs a handler on `call.request`, first here and then, if it must wait, on a worker. The
// coroutine may come back on either thread.
Calls::Flow Calls::Handle(Rpc& rpc, Call& call, Handler handler) {
  if (rpc.connection != nullptr) rpc.connection->NoteMessage(call.request.Length());
  call.ticket = call.service.admission.Open(call.tenant, call.request.Length());
  call.stop = rpc.done.get_token();
  call.queued = {};
  absl::Status status = Try(call, handler);
  while (MustWait(status)) {
    const Clock::time_point start = Clock::now();
    status =
        co_await WaitForTurn(rpc, *call.ticket, start + settings_.max_queue_time - call.queued);
    if (status.ok()) co_await workers_.Switch();
    call.queued += Clock::now() - start;
    if (status.ok()) status = TryOnWorker(rpc, call, handler);
  }
  if (parts_.metrics != nullptr && call.queued.count() > 0) parts_.metrics->RecordWait(call.queued);
  call.request.Clear();
  const size_t unsent = call.reply.own_bytes();
  call.ticket->Finish(unsent > kQuickBytes ? unsent : 0);
  co_return status;
}

Calls::Flow Calls::WaitForTurn(Rpc& rpc, Ticket& ticket, Clock::time_point deadline) {
  Signal turn(rpc.poller);
  const auto wake = [&turn] { turn.Notify(); };
  const std::stop_callback on_done(rpc.done.get_token(), wake);
  ticket.Enqueue(wake);
  while (ticket.is_waiting() && !rpc.done.stop_requested() && Clock::now() < deadline) {
    co_await turn.Wait(deadline - Clock::now());
  }
  co_return ticket.Leave([&] {
    if (rpc.done.stop_requested()) return CancelledError();
    return Error(Reason::kOverloaded,
                 "the call has waited for the max-queue-time of {}; try again later",
                 FormatDuration(settings_.max_queue_time));
  });
}

absl::Status Calls::TryOnWorker(Rpc& rpc, Call& call, Handler handler) {
  std::stop_source stop;
  const std::stop_callback on_done(rpc.done.get_token(), [&] { stop.request_stop(); });
  call.time_limit = After(settings_.max_run_time, parts_.events,
                          [stop] { std::stop_source(stop).request_stop(); });
  call.stop = stop.get_token();
  activity_ = true;
  absl::Status status = Try(call, handler);
  if (!absl::IsCancelled(status) || rpc.done.stop_requested()) return status;
  return Error(Reason::kTimeLimit, "the work was stopped at the max-run-time of {}",
               FormatDuration(settings_.max_run_time));
}

absl::Status Calls::Try(Call& call, Handler handler) {
  absl::Status status = CheckNotStopped(call.stop);
  try {
    if (status.ok()) status = handler(call);
  } catch (const std::bad_alloc&) {
    status = Error(Reason::kOutOfMemory, "the server ran out of memory");
  }
  call.shared.reset();
  if (status.ok()) return status;
  call.reply = {};
  if (ReasonOf(status) == Reason::kDeviceLost) {
    draining_.request_stop();
    parts_.on_device_lost();
  }
  return status;
}

// What the reply holds stays counted until gRPC has passed it on.
Task<bool> Calls::Send(const std::shared_ptr<Rpc>& rpc, Call& call, bool is_last) {
  const grpc::ByteBuffer reply = std::exchange(call.reply, {}).Finish();
  const Stalls::Watch watch(stalls_, *rpc, call.tenant, Stalls::Cause::kReply);
  bool sent = false;
  if (is_last) {
    sent = co_await rpc->Finish(reply);
  } else {
    sent = co_await rpc->Write(reply);
    rpc->poller.LookAtOtherConnections();
  }
  call.time_limit = nullptr;
  call.ticket->Finish();
  co_return sent;
}

void Calls::Record(const char* method, const Rpc& rpc, const Call& call,
                   const absl::Status& outcome, Clock::time_point start) {
  const Clock::duration elapsed = Clock::now() - start;
  const absl::Status status = WithDeadlineTold(outcome, rpc, elapsed);
  const bool our_fault = absl::IsInternal(status) || ReasonOf(status) == Reason::kDeviceLost;
  const Level level = status.ok() ? Level::kDebug : our_fault ? Level::kError : Level::kInfo;
  if (parts_.metrics != nullptr) parts_.metrics->RecordCall(method, status, elapsed);
  if (!IsLogged(level)) return;
  Log(level, "call",
      {{"method", method},
       {"tenant", call.tenant},
       {"peer", rpc.context.peer()},
       {"seconds", std::chrono::duration<double>(elapsed).count()},
       {"code", CodeName(status)},
       {"reason", ReasonName(status)},
       {"message", ToWire(status).message()}});
}

}  // namespace tensord
