// Ends calls whose client has kept them waiting for max-stall-time, since a call holds memory and
// keeps its session alive.
#pragma once

#include <string_view>

#include <boost/intrusive/list.hpp>

#include "kernels/core/mutex.h"
#include "server/runtime/uptime.h"

namespace tensord {

struct Exchange;

// Thread-safe. One sweep now and then costs a small call less than a timer of its own would.
class Stalls {
 public:
  // What a call waits for.
  enum class Cause { kRequest, kReply };

  // Until it is destroyed.
  class Watch : public boost::intrusive::list_base_hook<> {
   public:
    Watch(Stalls& stalls, Exchange& exchange, std::string_view tenant, Cause cause);
    Watch(const Watch&) = delete;
    ~Watch();

   private:
    friend class Stalls;

    Stalls& stalls_;
    Exchange& exchange_;
    std::string_view tenant_;
    Cause cause_;
    Clock::time_point since_;
  };

  Stalls(const Settings& settings, const Uptime& uptime) : settings_(settings), uptime_(uptime) {}

  // `now` is Uptime's.
  void Expire(Clock::time_point now);

 private:
  const Settings& settings_;
  const Uptime& uptime_;
  Mutex mutex_;
  boost::intrusive::list<Watch> watches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord
