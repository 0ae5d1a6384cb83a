// Keeps a session open, and releases its temporary tensors as their handles go.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "client/cpp/connection.h"
#include "kernels/core/mutex.h"
#include "proto/metadata.h"
#include "tensord/client.h"

namespace tensord::detail {

// Thread-safe.
//
// A dropped handle's name goes out with the session's next request, which can so reuse its memory,
// or by itself a moment later. It is sent until a call that carried it has succeeded.
class Lease : public std::enable_shared_from_this<Lease> {
 public:
  Lease(const Connection& connection, const v1::OpenSessionResponse& opened, bool closes_session);
  ~Lease();

  std::chrono::milliseconds duration() const { return duration_; }
  bool is_durable() const { return is_durable_; }

  // For a request that must not run twice.
  uint64_t NextSequence() { return ++sequence_; }

  // A name that no other tensor has, and what releases it.
  std::pair<std::string, std::shared_ptr<void>> NewTemporary();

  // Some or all of the names that wait to be released.
  std::vector<std::string> Dropped() const;
  void MarkReleased(const std::vector<std::string>& names);
  // Releases them all now. Renews the lease even if there are none.
  absl::Status Flush(Timeout timeout);

 private:
  void Keep();

  // It does not retry, so that nothing waits here for a server that is gone.
  const Connection connection_;
  const std::chrono::milliseconds duration_;
  // Between renewals, of which two in a row may fail.
  const std::chrono::milliseconds period_;
  const bool closes_session_;
  const bool is_durable_;
  const std::string prefix_ = TemporaryPrefix(connection_.member().client);
  std::atomic<uint64_t> temporaries_ = 0;
  std::atomic<uint64_t> sequence_ = 0;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::set<std::string> dropped_ ABSL_GUARDED_BY(mutex_);
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread keeper_{[this] { Keep(); }};
};

}  // namespace tensord::detail
