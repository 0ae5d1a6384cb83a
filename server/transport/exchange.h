// A call with one request and one reply, as the dispatcher sees it whether it came by gRPC or by
// HTTP.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include <absl/status/status.h>
#include <grpcpp/support/byte_buffer.h>

#include "kernels/core/errors.h"
#include "server/transport/connections.h"
#include "server/transport/poller.h"
#include "server/transport/task.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// As a caller is told it.
inline v1::Error ToWire(const absl::Status& status) {
  constexpr size_t kMaxErrorBytes = 1024;
  v1::Error error;
  error.set_code(static_cast<int>(status.code()));
  error.set_reason(static_cast<v1::ErrorReason>(ReasonOf(status)));
  error.set_message(Shorten(std::string(status.message()), kMaxErrorBytes));
  return error;
}

// Its operations may be awaited on any thread, and go on on one of the transport's.
struct Exchange {
  explicit Exchange(Poller& poller) : poller(poller) {}
  virtual ~Exchange() = default;

  // Empty if there is none.
  virtual std::string_view Header(const char* key) const = 0;
  // "ipv4:127.0.0.1:41822"
  virtual std::string peer() const = 0;
  // Whom the client's certificate names. Empty if it has none.
  virtual std::string CertificateHolder() const = 0;
  virtual std::chrono::system_clock::time_point deadline() const = 0;

  // Sets `connection`.
  virtual void UseConnection(Connections& connections, const std::string& tenant) = 0;

  virtual Task<absl::Status> ReadRequest(grpc::ByteBuffer& request) = 0;
  // One of these ends the call. It returns false if the caller has left.
  virtual Task<bool> Reply(const grpc::ByteBuffer& reply) = 0;
  virtual Task<bool> Fail(const absl::Status& status) = 0;

  // From any thread: ends the call, and the operation that it waits for.
  virtual void Cancel(const std::string& message) = 0;

  // Where it waits for its turn.
  Poller& poller;
  // Requested when the call has ended, as when the caller cancels, leaves or passes its deadline.
  std::stop_source done;
  // Null until the caller is known, and for a Unix socket.
  std::shared_ptr<Connections::Connection> connection;
};

}  // namespace tensord
