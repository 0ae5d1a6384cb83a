#include "server/runtime/sessions.h"

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "kernels/core/errors.h"
#include "proto/metadata.h"
#include "server/telemetry/log.h"

namespace tensord {

Sessions::Sessions(const Settings& settings, const Devices& devices, const SharedStore& shared,
                   Admission& admission, const Uptime& uptime)
    : settings_(settings),
      devices_(devices),
      shared_(shared),
      admission_(admission),
      uptime_(uptime),
      state_(settings) {
  if (are_durable()) sweeper_ = std::jthread(std::bind_front(&Sessions::KeepSweeping, this));
}

Settings::Duration Sessions::Granted(Settings::Duration asked) const {
  return asked.count() > 0 ? std::min(asked, settings_.max_lease) : settings_.default_lease;
}

std::shared_ptr<Sessions::Entry> Sessions::Find(const std::string& tenant,
                                                const std::string& id) const {
  const auto mine = tenants_.find(tenant);
  if (mine == tenants_.end()) return nullptr;
  const auto found = mine->second.sessions.find(id);
  return found == mine->second.sessions.end() ? nullptr : found->second;
}

std::shared_ptr<Sessions::Entry> Sessions::Remove(const std::string& tenant,
                                                  const std::string& id) {
  std::shared_ptr<Entry> entry = Find(tenant, id);
  if (entry == nullptr) return nullptr;
  Tenant& mine = tenants_.at(tenant);
  mine.sessions.erase(id);
  mine.clients -= entry->clients.size();
  return entry;
}

// Every call says who its client is and what lease it wants, so that both hold in a session that
// another has opened anew after a restart. Returns the client's lease, if it has one.
Sessions::Lease* Sessions::Renew(Tenant& tenant, Entry& entry, const SessionClient& client) {
  entry.lease.last_used = uptime_.now();
  entry.lease.duration =
      std::max(entry.lease.duration, std::min(client.lease, settings_.max_lease));
  entry.session.set_lease(entry.lease.duration);
  entry.has_had_others |= client.id != entry.opened_by;
  // Past the bound, a client's tensors stay as long as the session.
  const bool has_room = tenant.clients < settings_.max_tensors + settings_.max_sessions;
  if (client.id.empty() || (!has_room && !entry.clients.contains(client.id))) return nullptr;
  const auto [found, is_new] = entry.clients.try_emplace(client.id);
  tenant.clients += is_new;
  Lease& lease = found->second;
  lease.duration = Granted(client.lease);
  lease.last_used = entry.lease.last_used;
  return &lease;
}

absl::StatusOr<Sessions::Tenant*> Sessions::FindRoom(const std::string& tenant) {
  if (is_handing_over_) return DrainingError();
  Tenant& mine = tenants_.try_emplace(tenant, tenant, settings_, admission_).first->second;
  if (mine.sessions.size() < settings_.max_sessions) return &mine;
  return Error(Reason::kLimit,
               "max-sessions is {}, and so many are open; close one, or let its lease end",
               settings_.max_sessions);
}

absl::StatusOr<Sessions::Opened> Sessions::Open(const std::string& tenant, const std::string& id,
                                                Settings::Duration lease,
                                                const SessionClient& client) {
  if (id.size() < 16 || id.size() > 128) {
    return Error(Reason::kMalformed, "a session's id has 16 to 128 characters, not {}", id.size());
  }
  const Lock lock(mutex_);
  std::shared_ptr<Entry> entry = Find(tenant, id);
  const bool created = entry == nullptr;
  if (created) {
    ASSIGN_OR_RETURN(Tenant* const mine, FindRoom(tenant));
    entry = mine->sessions[id] = std::make_shared<Entry>(mine->owner, id, state_, devices_);
    entry->opened_by = client.id;
  }
  entry->lease.duration = std::max(entry->lease.duration, Granted(std::max(lease, client.lease)));
  const Lease* own = Renew(tenants_.at(tenant), *entry, client);
  return Opened{entry->lease.duration, (own != nullptr ? *own : entry->lease).duration, created};
}

std::shared_ptr<DurableSession> Sessions::Use(const std::string& tenant, const std::string& id,
                                              const SessionClient& client) {
  const Lock lock(mutex_);
  const std::shared_ptr<Entry> entry = Find(tenant, id);
  if (entry == nullptr) return nullptr;
  const std::array leases = {&entry->lease, Renew(tenants_.at(tenant), *entry, client)};
  for (Lease* lease : leases) {
    if (lease != nullptr) ++lease->calls;
  }
  return {&entry->session, [this, entry, leases](DurableSession*) {
            const Lock lock(mutex_);
            for (Lease* lease : leases) {
              if (lease == nullptr) continue;
              --lease->calls;
              lease->last_used = uptime_.now();
            }
          }};
}

absl::StatusOr<std::shared_ptr<Sequence>> Sessions::SequenceOf(const std::string& tenant,
                                                               const std::string& id,
                                                               const std::string& client) {
  const Lock lock(mutex_);
  const std::shared_ptr<Entry> entry = Find(tenant, id);
  if (entry == nullptr) return Session::ClosedError();
  const auto found = entry->clients.find(client);
  if (found != entry->clients.end()) return found->second.sequence;
  return Error(Reason::kOverloaded, "the session's tenant has too many clients");
}

void Sessions::Leave(const std::string& tenant, const std::string& id, const std::string& client,
                     bool close_if_alone) {
  std::vector<Resident> dropped;  // Freed outside the lock.
  Lock lock(mutex_);
  const std::shared_ptr<Entry> entry = Find(tenant, id);
  if (entry == nullptr) return;
  if (close_if_alone && !entry->has_had_others && !entry->session.HasDurable()) {
    Remove(tenant, id);
    lock.unlock();
    return entry->session.End(/*deletes_at_once=*/false).IgnoreError();
  }
  // Expire forgets it once its calls have ended, and drops what those may yet store.
  if (const auto found = entry->clients.find(client); found != entry->clients.end()) {
    found->second.duration = {};
  }
  entry->session.TakeOut(TemporaryPrefix(client), dropped);
}

absl::Status Sessions::Close(const std::string& tenant, const std::string& id) {
  Lock lock(mutex_);
  const std::shared_ptr<Entry> entry = Remove(tenant, id);
  lock.unlock();
  return entry != nullptr ? entry->session.End(/*deletes_at_once=*/true) : absl::OkStatus();
}

void Sessions::Expire(Clock::time_point now) {
  std::vector<Resident> dropped;
  std::vector<std::shared_ptr<Entry>> ended;
  Lock lock(mutex_);
  for (auto& named : tenants_) {
    Tenant& tenant = named.second;
    std::erase_if(tenant.sessions, [&](const auto& session) {
      Entry& entry = *session.second;
      tenant.clients -= std::erase_if(entry.clients, [&](const auto& client) {
        if (!client.second.HasEnded(now)) return false;
        entry.session.TakeOut(TemporaryPrefix(client.first), dropped);
        return true;
      });
      if (!entry.clients.empty() || !entry.lease.HasEnded(now)) return false;
      Log(Level::kInfo, "lease ended", {{"tenant", named.first}});
      ended.push_back(session.second);
      return true;
    });
  }
  lock.unlock();
  for (const auto& entry : ended) entry->session.End(/*deletes_at_once=*/false).IgnoreError();
}

std::map<std::string, size_t> Sessions::SharedBytes() const {
  const Lock lock(mutex_);
  std::map<std::string, size_t> bytes;
  for (const auto& [name, tenant] : tenants_) {
    std::unordered_map<const Buffer*, size_t> sizes;
    for (const auto& entry : tenant.sessions) entry.second->session.ListShared(sizes);
    for (const auto& entry : sizes) bytes[name] += entry.second;
  }
  return bytes;
}

void Sessions::ChargeForReplaced() {
  const Lock lock(mutex_);
  for (const auto& tenant : tenants_) {
    for (const auto& entry : tenant.second.sessions) entry.second->session.ChargeForReplaced();
  }
}

Sessions::Counts Sessions::Count() const {
  const Lock lock(mutex_);
  Counts counts;
  for (const auto& tenant : tenants_) {
    counts.sessions += tenant.second.sessions.size();
    counts.tensors += tenant.second.owner.tensors;
  }
  return counts;
}

}  // namespace tensord
