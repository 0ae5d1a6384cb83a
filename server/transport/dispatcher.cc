#include "server/transport/dispatcher.h"

#include <algorithm>
#include <new>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include "server/handlers/handlers.h"
#include "server/handlers/transfer.h"
#include "server/telemetry/log.h"
#include "server/telemetry/metrics.h"
#include "server/transport/auth.h"

namespace tensord {
namespace {

// From the headers tensord-client and tensord-lease, either of which may be empty.
absl::StatusOr<SessionClient> DecodeClient(std::string_view id, std::string_view lease) {
  constexpr size_t kLongestId = 64;
  if (id.size() > kLongestId || !std::ranges::all_of(id, absl::ascii_isalnum)) {
    return Error(Reason::kMalformed, "{} has at most {} letters or digits, and is {}", kClientKey,
                 kLongestId, Quote(id));
  }
  int64_t milliseconds = 0;
  if (!lease.empty() &&
      (!absl::SimpleAtoi({lease.data(), lease.size()}, &milliseconds) || milliseconds < 0)) {
    return Error(Reason::kMalformed, "{} is a whole number of milliseconds, and not {}", kLeaseKey,
                 Quote(lease));
  }
  return SessionClient{std::string(id), Settings::Duration(milliseconds)};
}

// A client cancels its call at the deadline, which it may have sent rounded up by a hundredth.
absl::Status WithDeadlineTold(const absl::Status& status, const Exchange& exchange,
                              Clock::duration elapsed) {
  if (!absl::IsCancelled(status)) return status;
  const auto slack = elapsed / 50 + std::chrono::milliseconds(5);
  if (exchange.deadline() > std::chrono::system_clock::now() + slack) return status;
  return absl::DeadlineExceededError("the call's deadline passed");
}

Resume Staying() { return Workers::is_current() ? Resume::kHere : Resume::kOnPoller; }

// Between a stream's coroutine and the one that ends it when it is idle.
enum class StreamState { kBusy, kReading, kEnded };

// A Read cannot be interrupted, but the call can be finished beside it.
Task<> EndWhenDrained(std::shared_ptr<Rpc> rpc, std::shared_ptr<std::atomic<StreamState>> state,
                      std::stop_token draining) {
  co_await rpc->DoneOr(std::move(draining));
  StreamState reading = StreamState::kReading;
  if (rpc->done.stop_requested() || !state->compare_exchange_strong(reading, StreamState::kEnded)) {
    co_return;
  }
  const absl::Status status = DrainingError();
  co_await rpc->Finish(status);
}

}  // namespace

std::span<const Dispatcher::Method> Dispatcher::TensorMethods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"Execute", handlers::Execute},
      {"Run", handlers::Run},
      {"Explain", handlers::Explain},
      {"Stream", nullptr, &Dispatcher::Stream},
      {"Settle", handlers::Settle},
      {"OpenSession", handlers::OpenSession},
      {"GetSession", handlers::GetSession},
      {"CloseSession", handlers::CloseSession},
      {"LeaveSession", handlers::LeaveSession},
      {"Upload", nullptr, &Dispatcher::Upload},
      {"Download", nullptr, &Dispatcher::Download},
      {"Release", handlers::Release},
      {"ListOps", handlers::ListOps},
      {"ListModels", handlers::ListModels},
      {"GetServerInfo", handlers::GetServerInfo},
  });
  return kMethods;
}

std::span<const Dispatcher::Method> Dispatcher::InferenceMethods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"ServerMetadata", handlers::ServerMetadata},
      {"ModelReady", handlers::ModelReady},
      {"ModelMetadata", handlers::ModelMetadata},
      {"ModelConfig", handlers::ModelConfig},
      {"ModelInfer", handlers::ModelInfer},
      {"RepositoryIndex", handlers::RepositoryIndex},
  });
  return kMethods;
}

Dispatcher::Dispatcher(RpcServer::Parts parts, Connections& connections, Stalls& stalls,
                       std::stop_source draining)
    : parts_(std::move(parts)),
      settings_(parts_.runtime.settings),
      connections_(connections),
      stalls_(stalls),
      draining_(std::move(draining)),
      intake_(settings_),
      time_limits_(settings_.max_run_time),
      workers_(2 * settings_.most_workers()) {}  // Brief and long.

Task<> Dispatcher::Serve(std::shared_ptr<Rpc> rpc, const Method& method) {
  return method.handler != nullptr ? Serve(std::move(rpc), method.name, *method.handler)
                                   : ServeStream(std::move(rpc), method);
}

Task<> Dispatcher::Serve(std::shared_ptr<Exchange> exchange, const char* method, Handler handler) {
  ++running_;
  const Clock::time_point start = Clock::now();
  Call call(parts_.runtime);
  absl::Status status = Identify(*exchange, call);
  if (status.ok()) status = co_await ReadOnlyRequest(*exchange, call);
  if (status.ok()) status = co_await Handle(*exchange, call, handler);
  status = co_await Conclude(*exchange, call, std::move(status));
  Record(method, *exchange, call, status, start);
  --running_;
}

Task<> Dispatcher::ServeStream(std::shared_ptr<Rpc> rpc, const Method& method) {
  ++running_;
  const Clock::time_point start = Clock::now();
  Call call(parts_.runtime);
  absl::Status status = Identify(*rpc, call);
  absl::StatusOr<std::shared_ptr<void>> stream;
  if (status.ok()) status = (stream = CountStream(call.tenant)).status();
  if (status.ok()) {
    Flow flow = (this->*method.flow)(rpc, call);  // As one expression it crashes g++ 15.
    status = co_await flow;
  } else {
    co_await rpc->Finish(status);
  }
  Record(method.name, *rpc, call, status, start);
  --running_;
}

// Nothing is read until the last reply is on its way, so a client that does not read stops the
// stream.
Dispatcher::Flow Dispatcher::Stream(const std::shared_ptr<Rpc>& rpc, Call& call) {
  const auto state = std::make_shared<std::atomic<StreamState>>();
  rpc->poller.Spawn(EndWhenDrained(rpc, state, draining_.get_token()));
  absl::Status last;
  const auto handler = [&last](Call& request) {
    return handlers::Streamed(request, !last.ok() && ReasonOf(last) != Reason::kAlreadyDone);
  };
  bool open = true;
  for (int64_t count = 1; open; ++count) {
    *state = StreamState::kReading;
    const bool is_draining = draining_.stop_requested();
    if (!is_draining) open = co_await rpc->Read(call.request_bytes, Staying());
    if (state->exchange(StreamState::kBusy) == StreamState::kEnded) {
      co_await rpc->poller.Switch();
      co_return DrainingError();
    }
    if (!open || is_draining) break;

    const Clock::time_point start = Clock::now();
    // The session may have been opened or closed since the last request.
    call.UseSession();
    last = co_await Handle(*rpc, call, handler);
    // The client sends this one again, so no later one may run.
    if (ReasonOf(last) == Reason::kDraining || ReasonOf(last) == Reason::kSessionHeld) {
      co_return co_await Conclude(*rpc, call, last);
    }
    if (!last.ok()) {
      v1::StreamResponse failure;
      *failure.mutable_error() = ToWire(last);
      call.reply.Append(failure);
    }
    // Changing threads twice would take as long as a kernel on a million elements. Staying nests
    // calls, so it does not go on for ever.
    constexpr int64_t kMostInARow = 32;
    const bool stays = call.queued.count() > 0 && count % kMostInARow != 0;
    open = co_await Send(*rpc, call, stays ? Staying() : Resume::kOnPoller);
    Record("StreamRequest", *rpc, call, last, start);
  }
  const absl::Status status = open ? DrainingError() : absl::OkStatus();
  const bool sent = co_await rpc->Finish(status);
  co_return sent ? status : CancelledError();
}

Dispatcher::Flow Dispatcher::Upload(const std::shared_ptr<Rpc>& rpc, Call& call) {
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
  co_return co_await Conclude(*rpc, call, std::move(status));
}

Dispatcher::Flow Dispatcher::Download(const std::shared_ptr<Rpc>& rpc, Call& call) {
  tensord::Download download;
  const auto handler = [&download](Call& next) { return download.Send(next); };
  absl::Status status = co_await ReadOnlyRequest(*rpc, call);
  while (status.ok()) {
    status = co_await Handle(*rpc, call, handler);
    if (!status.ok() || download.finished()) break;
    const bool sent = co_await Send(*rpc, call);
    if (!sent) status = CancelledError();
  }
  download = {};
  co_return co_await Conclude(*rpc, call, std::move(status));
}

Dispatcher::Flow Dispatcher::Conclude(Exchange& exchange, Call& call, absl::Status status) {
  const Stalls::Watch watch(stalls_, exchange, call.tenant, Stalls::Cause::kReply);
  if (!status.ok()) {
    co_await exchange.Fail(status);
    co_return status;
  }
  const grpc::ByteBuffer reply = TakeReply(call);
  const bool sent = co_await exchange.Reply(reply);
  call.ticket->Finish();
  co_return sent ? status : CancelledError();
}

absl::Status Dispatcher::Identify(Exchange& exchange, Call& call) const {
  ASSIGN_OR_RETURN(call.tenant, parts_.auth.TenantOf(exchange));
  exchange.UseConnection(connections_, call.tenant);
  if (draining_.stop_requested()) return DrainingError();
  call.session_id = exchange.Header(kSessionKey);
  if (call.session_id.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(call.client,
                   DecodeClient(exchange.Header(kClientKey), exchange.Header(kLeaseKey)));
  call.UseSession();
  return absl::OkStatus();
}

// Until the result is dropped.
absl::StatusOr<std::shared_ptr<void>> Dispatcher::CountStream(const std::string& tenant) {
  const Lock lock(mutex_);
  size_t& count = streams_[tenant];
  if (count >= settings_.max_streams) {
    return Error(Reason::kLimit,
                 "max-streams is {}, and so many streams, uploads and downloads are open",
                 settings_.max_streams);
  }
  ++count;
  return std::shared_ptr<void>(this, [this, &count](void*) {
    const Lock lock(mutex_);
    --count;
  });
}

Task<bool> Dispatcher::ReadInTime(Rpc& rpc, Call& call) {
  const Stalls::Watch watch(stalls_, rpc, call.tenant, Stalls::Cause::kRequest);
  co_return co_await rpc.Read(call.request_bytes);
}

Dispatcher::Flow Dispatcher::ReadOnlyRequest(Exchange& exchange, Call& call) {
  Signal turn(exchange.poller);
  const auto wake = [&turn] { turn.Notify(); };
  Intake::Pass pass(
      intake_, call.tenant, [&exchange] { return exchange.peer(); }, wake);
  absl::StatusOr<bool> ready;
  while ((ready = pass.IsItsTurn()).ok() && !*ready) {
    const std::stop_callback on_done(exchange.done.get_token(), wake);
    co_await turn.Wait(Intake::kPatience / 2);
    if (exchange.done.stop_requested()) co_return CancelledError();
  }
  if (!ready.ok()) co_return ready.status();
  const Stalls::Watch watch(stalls_, exchange, call.tenant, Stalls::Cause::kRequest);
  co_return co_await exchange.ReadRequest(call.request_bytes);
}

// Runs a handler on `call.request_bytes`, first here and then, if it must wait, on a worker. The
// coroutine may come back on either thread.
Dispatcher::Flow Dispatcher::Handle(Exchange& exchange, Call& call, Handler handler) {
  if (exchange.connection != nullptr) exchange.connection->NoteMessage(call.request_bytes.Length());
  if (parts_.metrics != nullptr) parts_.metrics->RecordReceived(call.request_bytes.Length());
  call.ticket =
      std::make_shared<Ticket>(call.runtime.admission, call.tenant, call.request_bytes.Length());
  call.stop = exchange.done.get_token();
  call.queued = {};
  Outcome<> outcome = Try(call, handler);
  while (outcome.must_wait()) {
    const Clock::time_point start = Clock::now();
    const absl::Status turn = co_await WaitForTurn(exchange, *call.ticket,
                                                   start + settings_.max_queue_time - call.queued);
    if (turn.ok() && !Workers::is_current()) {
      exchange.poller.NoteHandOff();
      co_await workers_.Switch();
    }
    call.queued += Clock::now() - start;
    outcome = turn.ok() ? TryOnWorker(exchange, call, handler) : turn;
  }
  // A file of what the call has released or replaced must not bring it back after a crash.
  if (call.session != nullptr && call.session->has_unsaved_changes()) {
    if (!Workers::is_current()) co_await workers_.Switch();
    if (const absl::Status saved = call.session->SaveChanges(); !saved.ok()) {
      Log(Level::kError, "stale file",
          {{"tenant", call.tenant}, {"cause", std::string(saved.message())}});
    }
  }
  if (parts_.metrics != nullptr && call.queued.count() > 0) parts_.metrics->RecordWait(call.queued);
  call.request_bytes.Clear();
  const size_t unsent = call.reply.own_bytes();
  call.ticket->Finish(unsent > kQuickBytes ? unsent : 0);
  co_return *outcome.status();
}

Dispatcher::Flow Dispatcher::WaitForTurn(Exchange& exchange, Ticket& ticket,
                                         Clock::time_point deadline) {
  Signal turn(exchange.poller);
  const auto wake = [&turn] { turn.Notify(); };
  const std::stop_callback on_done(exchange.done.get_token(), wake);
  ticket.Enqueue(wake);
  while (ticket.is_waiting() && !exchange.done.stop_requested() && Clock::now() < deadline) {
    co_await turn.Wait(deadline - Clock::now());
  }
  co_return ticket.Leave([&] {
    if (exchange.done.stop_requested()) return CancelledError();
    return Error(Reason::kOverloaded,
                 "the call has waited for the max-queue-time of {}; try again later",
                 FormatDuration(settings_.max_queue_time));
  });
}

Outcome<> Dispatcher::TryOnWorker(Exchange& exchange, Call& call, Handler handler) {
  std::stop_source stop;
  const std::stop_callback on_done(exchange.done.get_token(), [&] { stop.request_stop(); });
  const std::stop_token interruption =
      call.session != nullptr ? call.runtime.sessions.interruption() : std::stop_token();
  const std::stop_callback on_interruption(interruption, [&] { stop.request_stop(); });
  const TimeLimits::Watch watch(time_limits_, stop);
  call.stop = stop.get_token();
  activity_ = true;
  Outcome<> outcome = Try(call, handler);
  const bool was_stopped = outcome.failed() && absl::IsCancelled(*outcome.status());
  if (!was_stopped || exchange.done.stop_requested()) return outcome;
  if (interruption.stop_requested()) return DrainingError();
  return Error(Reason::kTimeLimit, "the work was stopped at the max-run-time of {}",
               FormatDuration(settings_.max_run_time));
}

Outcome<> Dispatcher::Try(Call& call, Handler handler) {
  Outcome<> outcome = CheckNotStopped(call.stop);
  try {
    if (outcome.done()) outcome = call.RecoverSession();
    if (outcome.done()) outcome = call.WorkInSession([&] { return handler(call); });
  } catch (const std::bad_alloc&) {
    outcome = Error(Reason::kOutOfMemory, "the server ran out of memory");
  }
  call.shared.reset();
  call.models.reset();
  if (outcome.done()) return outcome;
  call.reply = {};
  if (outcome.failed() && ReasonOf(*outcome.status()) == Reason::kDeviceLost) {
    draining_.request_stop();
    parts_.on_device_lost();
  }
  return outcome;
}

// What the reply holds stays counted until it has been passed on, and the ticket is finished.
grpc::ByteBuffer Dispatcher::TakeReply(Call& call) const {
  grpc::ByteBuffer reply = std::exchange(call.reply, {}).Finish();
  if (parts_.metrics != nullptr) parts_.metrics->RecordSent(reply.Length());
  return reply;
}

// For a reply that is not the call's last.
Task<bool> Dispatcher::Send(Rpc& rpc, Call& call, Resume resume) {
  const grpc::ByteBuffer reply = TakeReply(call);
  const Stalls::Watch watch(stalls_, rpc, call.tenant, Stalls::Cause::kReply);
  const bool sent = co_await rpc.Write(reply, resume);
  if (!Workers::is_current()) rpc.poller.LookAtOtherConnections();
  call.ticket->Finish();
  co_return sent;
}

void Dispatcher::Record(const char* method, const Exchange& exchange, const Call& call,
                        const absl::Status& outcome, Clock::time_point start) {
  const Clock::duration elapsed = Clock::now() - start;
  const absl::Status status = WithDeadlineTold(outcome, exchange, elapsed);
  const bool our_fault = absl::IsInternal(status) || ReasonOf(status) == Reason::kDeviceLost;
  const Level level = status.ok() ? Level::kDebug : our_fault ? Level::kError : Level::kInfo;
  if (parts_.metrics != nullptr) parts_.metrics->RecordCall(method, status, elapsed);
  if (!IsLogged(level)) return;
  Log(level, "call",
      {{"method", method},
       {"tenant", call.tenant},
       {"peer", exchange.peer()},
       {"seconds", std::chrono::duration<double>(elapsed).count()},
       {"code", CodeName(status)},
       {"reason", ReasonName(status)},
       {"message", ToWire(status).message()}});
}

}  // namespace tensord
