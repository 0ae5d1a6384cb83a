// The part of Sessions that moves a session from one server to the next, by way of the state-dir.
#include <algorithm>
#include <condition_variable>
#include <unordered_set>

#include "kernels/core/errors.h"
#include "server/runtime/sessions.h"

namespace tensord {

absl::Status Sessions::Recover(const std::string& tenant, const std::string& id) {
  ASSIGN_OR_RETURN(const bool is_there, state_.Has(tenant, id));
  if (!is_there) return absl::OkStatus();
  const Lock one_at_a_time(recovering_[std::hash<std::string>()(id) % recovering_.size()]);
  Lock lock(mutex_);
  if (Find(tenant, id) != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(Tenant* const mine, FindRoom(tenant));
  lock.unlock();
  const auto entry = std::make_shared<Entry>(mine->owner, id, state_, devices_);
  ASSIGN_OR_RETURN(const std::optional<DurableSession::Recovered> recovered,
                   entry->session.Recover());
  if (!recovered) return absl::OkStatus();
  entry->lease = {recovered->lease, uptime_.now()};
  entry->session.set_lease(recovered->lease);
  entry->has_had_others = true;
  for (const auto& [client, lease, succeeded] : recovered->clients) {
    const Settings::Duration granted = Granted(lease);
    // An earlier request that was not durable may have run, and must not run after a later one.
    const uint64_t settled = entry->session.has_crashed() ? succeeded.highest() : 0;
    entry->clients[client] = {
        {lease.count() > 0 ? granted : std::min(granted, recovered->lease), uptime_.now()},
        std::make_shared<Sequence>(succeeded, settled)};
  }
  lock.lock();
  if (mine->sessions.try_emplace(id, entry).second) {
    mine->clients += entry->clients.size();
  } else {  // It was opened here before its folder appeared, and takes that over when it needs it.
    lock.unlock();
    entry->session.HandOver(recovered->clients, recovered->lease, *shared_.Get(), {});
  }
  return absl::OkStatus();
}

std::vector<std::shared_ptr<Sessions::Entry>> Sessions::All() const {
  std::vector<std::shared_ptr<Entry>> all;
  const Lock lock(mutex_);
  for (const auto& tenant : tenants_) {
    for (const auto& session : tenant.second.sessions) all.push_back(session.second);
  }
  return all;
}

void Sessions::BeginHandover() {
  Lock lock(mutex_);
  is_handing_over_ = true;
  lock.unlock();
  for (const auto& entry : All()) entry->session.Claim().IgnoreError();
}

size_t Sessions::HandOver(absl::FunctionRef<bool(const Entry&)> is_due,
                          const std::stop_token& stop) {
  struct Sealed {
    std::shared_ptr<Entry> entry;
    std::vector<Manifest::Client> clients;
    Clock::duration left{};
    size_t bytes = 0;
  };
  std::vector<Sealed> all;
  size_t others = 0;
  Lock lock(mutex_);
  const auto left_of = [now = uptime_.now()](const Lease& lease) -> Clock::duration {
    return lease.calls > 0 ? lease.duration : lease.last_used + lease.duration - now;
  };
  for (auto& named : tenants_) {
    Tenant& tenant = named.second;
    std::erase_if(tenant.sessions, [&](const auto& session) {
      Entry& entry = *session.second;
      if (!is_due(entry) || !entry.session.Seal()) return false;
      Sealed& sealed = all.emplace_back(Sealed{session.second, {}, left_of(entry.lease)});
      for (const auto& [id, client] : entry.clients) {
        // One that has left has no lease.
        if (client.duration.count() == 0) continue;
        sealed.clients.push_back({id, client.duration, client.sequence->succeeded()});
        sealed.left = std::max(sealed.left, left_of(client));
      }
      tenant.clients -= entry.clients.size();
      return true;
    });
    others += tenant.sessions.size();
  }
  lock.unlock();
  // The smallest come first, so that a large one cannot cost them all their time.
  for (Sealed& sealed : all) sealed.bytes = sealed.entry->session.List().bytes;
  std::ranges::sort(all, {}, &Sealed::bytes);
  for (Sealed& sealed : all) {
    sealed.entry->session.HandOver(std::move(sealed.clients),
                                   std::chrono::ceil<Settings::Duration>(sealed.left),
                                   *shared_.Get(), stop);
  }
  return others;
}

size_t Sessions::HandOverIdle(const std::stop_token& stop) {
  const bool is_interrupted = interruption_.stop_requested();
  return HandOver([&](const Entry& entry) { return is_interrupted || entry.lease.calls == 0; },
                  stop);
}

// A proxy has begun to send their calls elsewhere, as it may after it has restarted.
void Sessions::HandOverWanted() {
  constexpr std::chrono::seconds kIdleTime{1};
  std::unordered_set<const Entry*> wanted;
  const std::vector<std::shared_ptr<Entry>> all = All();
  for (const auto& entry : all) {
    if (entry->session.has_folder() && entry->session.is_wanted()) wanted.insert(entry.get());
  }
  if (wanted.empty()) return;
  const auto is_due = [&](const Entry& entry) {
    return wanted.contains(&entry) && entry.lease.calls == 0 &&
           entry.lease.last_used + kIdleTime < uptime_.now();
  };
  HandOver(is_due, {});
}

void Sessions::KeepSweeping(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  // The first pause keeps it out of the way of the server's start.
  while (
      !never.wait_for(lock, stop, StateDir::kSweepPeriod, [&] { return stop.stop_requested(); })) {
    state_.Sweep(stop);
    HandOverWanted();
  }
}

}  // namespace tensord
