// gRPC calls with bytes in place of messages, each with the caller's token and session.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/sync_stream.h>

#include "kernels/core/errors.h"
#include "proto/wire_reader.h"
#include "proto/wire_writer.h"

#define TENSORD_METHOD(name) "/tensord.v1.TensorService/" name

namespace tensord::detail {

using Timeout = std::optional<std::chrono::milliseconds>;

// Any kind of streaming call. One thread may read while another writes.
class ByteStream {
 public:
  // False once the call has ended; Finish then says why.
  bool Write(const grpc::ByteBuffer& message) { return stream_->Write(message); }
  bool Read(grpc::ByteBuffer& message) { return stream_->Read(&message); }
  void EndWrites() { stream_->WritesDone(); }
  void Cancel() {
    is_cancelled_ = true;
    context_.TryCancel();
  }
  absl::Status Finish();

 private:
  friend class Connection;

  grpc::ClientContext context_;
  std::atomic<bool> is_cancelled_ = false;
  std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream_;
};

// Thread-safe.
class Connection {
 public:
  // Which session its calls are in, and as which of that session's clients.
  struct Member {
    std::string session;
    std::string client;
    std::chrono::milliseconds lease{};
    // How long its calls are tried again, beyond the number of retries.
    std::chrono::milliseconds patience{};
  };

  // Every call fails with `refusal`, unless that is OK.
  Connection(std::shared_ptr<grpc::Channel> channel, std::string token, absl::Status refusal = {})
      : channel_(std::move(channel)), token_(std::move(token)), refusal_(std::move(refusal)) {}

  Connection As(Member member) const {
    Connection copy = *this;
    copy.member_ = std::move(member);
    return copy;
  }
  Connection WithRetries(int retries) const {
    Connection copy = *this;
    copy.retries_ = retries;
    return copy;
  }
  const Member& member() const { return member_; }

  int retries() const { return retries_; }

  // Makes attempts, each with the time that is left, until one ends in a way that will not pass.
  absl::Status Retry(Timeout timeout, absl::FunctionRef<absl::Status(Timeout)> attempt) const;

  // It is retried. A request that must not run twice has a number.
  absl::StatusOr<grpc::ByteBuffer> Call(const char* method, const grpc::ByteBuffer& request,
                                        Timeout timeout) const;

  // For replies that carry no tensor's content.
  template <class Response>
  absl::StatusOr<Response> Ask(const char* method, const google::protobuf::MessageLite& request,
                               Timeout timeout) const {
    ASSIGN_OR_RETURN(const grpc::ByteBuffer reply, Call(method, Serialize(request), timeout));
    Response response;
    RETURN_IF_ERROR(Payloads::Parse(reply, response).status());
    return response;
  }

  absl::StatusOr<std::unique_ptr<ByteStream>> Open(const char* method, Timeout timeout) const;

 private:
  using Deadline = std::chrono::system_clock::time_point;

  absl::Status Prepare(grpc::ClientContext& context, Deadline deadline) const;
  absl::StatusOr<grpc::ByteBuffer> CallOnce(const char* method, const grpc::ByteBuffer& request,
                                            Deadline deadline) const;
  bool ConnectsSoon(Deadline deadline) const;
  bool MayPass(const absl::Status& status) const;

  std::shared_ptr<grpc::Channel> channel_;
  std::string token_;
  absl::Status refusal_;
  Member member_;
  int retries_ = 6;
};

// Fails unless a message can be that long.
absl::Status CheckSendable(const grpc::ByteBuffer& request);

}  // namespace tensord::detail
