#include "client/cpp/lease.h"

#include <algorithm>

#include <google/protobuf/util/time_util.h>

#include "tensord/v1/tensor_service.pb.h"

namespace tensord::detail {
namespace {

using namespace std::chrono_literals;

// So that a request stays small.
constexpr size_t kNamesPerCall = 512;
// For the calls that nobody asked for, which a destructor may have to wait for.
constexpr std::chrono::milliseconds kPatience = 5s;

std::chrono::milliseconds Decode(const google::protobuf::Duration& duration) {
  return std::chrono::milliseconds(
      google::protobuf::util::TimeUtil::DurationToMilliseconds(duration));
}

}  // namespace

Lease::Lease(const Connection& connection, const v1::OpenSessionResponse& opened,
             bool closes_session)
    : connection_(connection.WithRetries(0)),
      duration_(Decode(opened.lease())),
      period_(std::max(
          Decode(opened.has_client_lease() ? opened.client_lease() : opened.lease()) / 4, 1ms)),
      closes_session_(closes_session),
      is_durable_(opened.durable()) {}

Lease::~Lease() {
  Lock lock(mutex_);
  ending_ = true;
  lock.unlock();
  changed_.notify_one();
  keeper_.join();
  v1::LeaveSessionRequest request;
  request.set_close_if_alone(closes_session_);
  connection_.Call(TENSORD_METHOD("LeaveSession"), Serialize(request), kPatience).IgnoreError();
}

std::pair<std::string, std::shared_ptr<void>> Lease::NewTemporary() {
  std::string name = prefix_ + std::to_string(++temporaries_);
  std::shared_ptr<void> owner(this, [lease = shared_from_this(), name](void*) {
    const Lock lock(lease->mutex_);
    if (lease->dropped_.empty()) lease->changed_.notify_one();
    lease->dropped_.insert(name);
  });
  return {std::move(name), std::move(owner)};
}

std::vector<std::string> Lease::Dropped() const {
  const Lock lock(mutex_);
  return {dropped_.begin(), std::next(dropped_.begin(), std::min(dropped_.size(), kNamesPerCall))};
}

void Lease::MarkReleased(const std::vector<std::string>& names) {
  const Lock lock(mutex_);
  for (const std::string& name : names) dropped_.erase(name);
}

absl::Status Lease::Flush(Timeout timeout) {
  std::vector<std::string> names;
  do {
    names = Dropped();
    v1::ReleaseRequest request;
    request.mutable_names()->Add(names.begin(), names.end());
    const absl::Status status =
        connection_.Call(TENSORD_METHOD("Release"), Serialize(request), timeout).status();
    if (status.ok() || ReasonOf(status) == Reason::kSessionNotFound) MarkReleased(names);
    RETURN_IF_ERROR(status);
  } while (names.size() == kNamesPerCall);
  return absl::OkStatus();
}

void Lease::Keep() {
  auto pause = 20ms;
  Lock lock(mutex_);
  const auto is_ending = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return ending_; };
  const auto has_work = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return ending_ || !dropped_.empty();
  };
  while (true) {
    changed_.wait_for(lock.native(), period_, has_work);
    const bool is_due = dropped_.empty();
    // A request may take the names along meanwhile, and that renews the lease as well.
    const auto delay = is_due ? 0ms : std::min(pause, period_);
    if (changed_.wait_for(lock.native(), delay, is_ending)) return;
    if (!is_due && dropped_.empty()) continue;
    const Unlock unlock(mutex_);
    pause = Flush(kPatience).ok() ? 20ms : 1000ms;
  }
}

}  // namespace tensord::detail
