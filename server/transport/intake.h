// Paces the receiving of requests. A request's size is not known until all of it has come, so the
// only way to bound the memory of those under way is to receive few at a time. The others stay with
// their senders, held back by HTTP/2's flow control.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "kernels/core/mutex.h"
#include "server/settings.h"

namespace tensord {

// Thread-safe. Each tenant has a line of its own, in which connections take turns.
class Intake {
 public:
  class Pass;

  // After this long a request no longer counts, so that slow senders cannot stop the line.
  static constexpr std::chrono::milliseconds kPatience{500};

  explicit Intake(const Settings& settings) : settings_(settings) {}

 private:
  struct Line {
    std::list<Pass*> receiving;  // The oldest first.
    std::list<Pass*> waiting;    // By turn.
  };

  void Advance(Line& line) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Settings& settings_;
  Mutex mutex_;
  std::map<std::string, Line> lines_ ABSL_GUARDED_BY(mutex_);
};

// A place in a line, until it is destroyed.
class Intake::Pass {
 public:
  // `peer` names its connection, and is asked only if it has to wait. `wake` may be called when its
  // turn comes.
  Pass(Intake& intake, const std::string& tenant, absl::FunctionRef<std::string()> peer,
       std::function<void()> wake);
  Pass(const Pass&) = delete;
  ~Pass();

  // Until it is, ask again when woken and at least once in kPatience. Fails if the line was too
  // long to join, or has taken too long.
  absl::StatusOr<bool> IsItsTurn();

 private:
  friend class Intake;

  Intake& intake_;
  Line* line_ ABSL_PT_GUARDED_BY(intake_.mutex_) = nullptr;
  std::function<void()> wake_;
  bool refused_ = false;
  std::string peer_ ABSL_GUARDED_BY(&Intake::mutex_);
  uint64_t turn_ ABSL_GUARDED_BY(&Intake::mutex_) = 0;
  // The list that it is in, if any.
  std::list<Pass*>* list_ ABSL_GUARDED_BY(&Intake::mutex_) = nullptr;
  std::list<Pass*>::iterator place_ ABSL_GUARDED_BY(&Intake::mutex_);
  // When it joined its list.
  Clock::time_point since_ ABSL_GUARDED_BY(&Intake::mutex_) = Clock::now();
};

}  // namespace tensord
