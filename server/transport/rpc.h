// One gRPC call, as a coroutine on a Poller sees it.
//
// Every method is served as a stream of raw messages in both directions, which on the wire is the
// same as any other kind. So a call is known, and can be refused or held back, before gRPC reads
// its request.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include <absl/status/status.h>
#include <grpc/grpc.h>
#include <grpcpp/alarm.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/byte_buffer.h>

#include "kernels/core/device.h"
#include "kernels/core/errors.h"
#include "kernels/core/mutex.h"
#include "proto/metadata.h"
#include "server/settings.h"
#include "server/transport/auth.h"
#include "server/transport/exchange.h"
#include "server/transport/poller.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// Lets any thread wake one coroutine of a poller.
class Signal {
 public:
  explicit Signal(Poller& poller) : poller_(poller) {}

  void Notify() {
    const Lock lock(mutex_);
    notified_ = true;
    if (alarm_) alarm_->Cancel();
  }

  // Until there has been a Notify since the last wait, and at most for `limit`.
  Task<> Wait(Clock::duration limit) {
    co_await Completion([&](void* tag) {
      const Lock lock(mutex_);
      const auto nanoseconds = std::chrono::nanoseconds(limit).count();
      const gpr_timespec deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                                 gpr_time_from_nanos(nanoseconds, GPR_TIMESPAN));
      alarm_.emplace().Set(poller_.queue(), deadline, tag);
      if (notified_) alarm_->Cancel();
    });
    const Lock lock(mutex_);
    alarm_.reset();
    notified_ = false;
  }

 private:
  Poller& poller_;
  Mutex mutex_;
  std::optional<grpc::Alarm> alarm_ ABSL_GUARDED_BY(mutex_);
  bool notified_ ABSL_GUARDED_BY(mutex_) = false;
};

// It lives until both its coroutines have returned and gRPC has said that it is done. Each method
// that waits returns false if the call has ended; Read also does after the last request.
struct Rpc final : Exchange, Tag {
  explicit Rpc(Poller& poller) : Exchange(poller) {
    context.AsyncNotifyWhenDone(static_cast<Tag*>(this));
  }

  void Complete(bool /*ok*/) override {
    done.request_stop();
    const std::shared_ptr<Rpc> last = std::move(until_done);
  }

  std::string_view Header(const char* key) const override {
    const auto found = context.client_metadata().find(key);
    if (found == context.client_metadata().end()) return {};
    return {found->second.data(), found->second.size()};
  }

  std::string peer() const override { return context.peer(); }
  std::string CertificateHolder() const override {
    return HolderOfCertificate(*context.auth_context());
  }
  std::chrono::system_clock::time_point deadline() const override { return context.deadline(); }

  void UseConnection(Connections& connections, const std::string& tenant) override {
    connection = connections.Use(context.peer(), tenant);
  }

  // A Finish would wait behind a stalled operation, and TryCancel gives no message.
  void Cancel(const std::string& message) override {
    grpc_call_cancel_with_status(context.c_call(), GRPC_STATUS_CANCELLED, message.c_str(), nullptr);
  }

  auto Read(grpc::ByteBuffer& request, Resume resume = Resume::kOnPoller) {
    return poller.Await(resume, [this, &request](void* tag) { stream.Read(&request, tag); });
  }

  // After a Read that failed: whether that was the last request, and not a cancellation, of which
  // `done` hears only later. Before any Write.
  auto IsAlive() {
    return Completion([this](void* tag) { stream.SendInitialMetadata(tag); });
  }

  auto Write(const grpc::ByteBuffer& reply, Resume resume = Resume::kOnPoller) {
    return poller.Await(resume, [this, &reply](void* tag) { stream.Write(reply, tag); });
  }

  auto Finish(const grpc::ByteBuffer& reply) {
    return Completion(
        [this, &reply](void* tag) { stream.WriteAndFinish(reply, {}, grpc::Status::OK, tag); });
  }

  auto Finish(const absl::Status& status) {
    return Completion([this, &status](void* tag) {
      const v1::Error error = ToWire(status);
      if (!status.ok()) {
        context.AddTrailingMetadata(kReasonKey, v1::ErrorReason_Name(error.reason()));
      }
      stream.Finish({static_cast<grpc::StatusCode>(error.code()), error.message()}, tag);
    });
  }

  Task<absl::Status> ReadRequest(grpc::ByteBuffer& request) override {
    const bool came = co_await Read(request);
    if (came) co_return absl::OkStatus();
    const bool alive = co_await IsAlive();
    co_return alive ? Error(Reason::kMalformed, "the call ended without a request")
                    : CancelledError();
  }

  Task<bool> Reply(const grpc::ByteBuffer& reply) override { co_return co_await Finish(reply); }
  Task<bool> Fail(const absl::Status& status) override { co_return co_await Finish(status); }

  // Waits for the call's end, or for `other`.
  Task<> DoneOr(std::stop_token other) {
    Signal either(poller);
    const auto wake = [&either] { either.Notify(); };
    const std::stop_callback on_other(other, wake);
    const std::stop_callback on_done(done.get_token(), wake);
    while (!other.stop_requested() && !done.stop_requested()) {
      co_await either.Wait(std::chrono::hours(24));
    }
  }

  grpc::ServerContext context;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream{&context};
  std::shared_ptr<Rpc> until_done;
};

}  // namespace tensord
