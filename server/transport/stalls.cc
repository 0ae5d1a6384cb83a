#include "server/transport/stalls.h"

#include "server/telemetry/log.h"
#include "server/transport/exchange.h"

namespace tensord {

Stalls::Watch::Watch(Stalls& stalls, Exchange& exchange, std::string_view tenant, Cause cause)
    : stalls_(stalls),
      exchange_(exchange),
      tenant_(tenant),
      cause_(cause),
      since_(stalls.uptime_.now()) {
  const Lock lock(stalls_.mutex_);
  stalls_.watches_.push_back(*this);
}

Stalls::Watch::~Watch() {
  const Lock lock(stalls_.mutex_);
  if (is_linked()) stalls_.watches_.erase(stalls_.watches_.iterator_to(*this));
}

void Stalls::Expire(Clock::time_point now) {
  const Lock lock(mutex_);
  watches_.remove_if([&](const Watch& watch) {
    if (now < watch.since_ + settings_.max_stall_time) return false;
    const std::string limit = "max-stall-time of " + FormatDuration(settings_.max_stall_time);
    const std::string message =
        watch.cause_ == Cause::kRequest
            ? "the client did not send its message within the " + limit
            : "the client did not read a reply within the " + limit +
                  "; on a Stream, read while you write, and through a proxy wait for a reply "
                  "before you send another large request";
    Log(Level::kWarning, "cancelled at max-stall-time",
        {{"tenant", watch.tenant_}, {"peer", watch.exchange_.peer()}, {"message", message}});
    watch.exchange_.Cancel(message);
    return true;
  });
}

}  // namespace tensord
