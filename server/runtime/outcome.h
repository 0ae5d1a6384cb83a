// The result of a step that may have to wait for a worker or for memory. Such a step returns having
// changed nothing, and its request is run again from the start: see Ticket.
#pragma once

#include <concepts>
#include <optional>
#include <string_view>
#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include "kernels/core/errors.h"

namespace tensord {

// Done, failed, or must wait. A status converts to it, but it never converts to a status, so a wait
// cannot be passed on as an error.
template <class T = void>
class Outcome;

template <>
class [[nodiscard]] Outcome<void> {
 public:
  Outcome(absl::Status status) : status_(std::move(status)) {}
  static Outcome MustWait() { return {}; }

  bool done() const { return status_ && status_->ok(); }
  bool failed() const { return status_ && !status_->ok(); }
  bool must_wait() const { return !status_; }
  // None if it must wait.
  const std::optional<absl::Status>& status() const { return status_; }

  Outcome WithoutValue() const { return *this; }

 private:
  Outcome() = default;

  std::optional<absl::Status> status_;
};

template <class T>
class [[nodiscard]] Outcome {
 public:
  // From a value, a failure or a StatusOr.
  template <std::convertible_to<absl::StatusOr<T>> From>
  Outcome(From&& result)  // NOLINT(bugprone-forwarding-reference-overload): it is constrained.
      : result_(std::in_place, std::forward<From>(result)) {}
  // From one that has failed or must wait.
  Outcome(const Outcome<>& undone) : result_(undone.status()) {}

  bool done() const { return result_ && result_->ok(); }
  bool failed() const { return result_ && !result_->ok(); }
  bool must_wait() const { return !result_; }

  // Only if it is done.
  T&& operator*() && { return **std::move(result_); }
  // Only if it has failed.
  const absl::Status& error() const { return result_->status(); }
  Outcome<> WithoutValue() const { return result_ ? result_->status() : Outcome<>::MustWait(); }

 private:
  std::optional<absl::StatusOr<T>> result_;
};

// The same outcome, with "context: " before its message if it is a failure.
template <class T>
Outcome<T> InContext(std::string_view context, Outcome<T> outcome) {
  if (!outcome.failed()) return outcome;
  return InContext(context, *outcome.WithoutValue().status());
}

// Carries a wait past a layer whose callbacks can only fail:
//
//   WaitRelay relay;
//   const auto make_room = [&](size_t bytes) { return relay.ToStatus(Reserve(bytes)); };
//   return relay.ToOutcome(Parse(message, make_room));
class WaitRelay {
 public:
  // A wait is noted here, and the layer gets an error, only so that it stops.
  absl::Status ToStatus(const Outcome<>& outcome) {
    if (!outcome.must_wait()) return *outcome.status();
    must_wait_ = true;
    return absl::InternalError("a wait was not relayed");
  }

  template <class T>
  Outcome<T> ToOutcome(absl::StatusOr<T>&& result) const {
    if (must_wait_) return Outcome<>::MustWait();
    return std::move(result);
  }

 private:
  bool must_wait_ = false;
};

}  // namespace tensord

// These pass on a failure or a wait. The first drops a value.
#define RETURN_UNLESS_DONE(expression)                                                  \
  do {                                                                                  \
    if (const auto undone = (expression); !undone.done()) return undone.WithoutValue(); \
  } while (false)

// ASSIGN_IF_DONE(Resident tensor, request.FindResident(name));
#define ASSIGN_IF_DONE(target, expression)                                                    \
  auto TENSORD_RESULT_AT(__LINE__) = (expression);                                            \
  if (!TENSORD_RESULT_AT(__LINE__).done()) return TENSORD_RESULT_AT(__LINE__).WithoutValue(); \
  target = *std::move(TENSORD_RESULT_AT(__LINE__))  // NOLINT(bugprone-macro-parentheses)
