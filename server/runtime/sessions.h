// The open sessions, their clients and their leases. Each tenant has its own, even under the same
// id.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include <absl/status/statusor.h>

#include "kernels/core/mutex.h"
#include "server/runtime/sequence.h"
#include "server/runtime/session.h"
#include "server/runtime/uptime.h"

namespace tensord {

// One of the programs that use a session, as its calls describe it.
struct SessionClient {
  // Empty if it has given none. Then no tensors are its own.
  std::string id;
  // Zero for the default.
  Settings::Duration lease{};
};

// Thread-safe.
class Sessions {
 public:
  struct Opened {
    Settings::Duration lease;
    Settings::Duration client_lease;
    bool created;
  };

  struct Counts {
    size_t sessions = 0;
    size_t tensors = 0;
  };

  Sessions(const Settings& settings, Admission& admission, const Uptime& uptime)
      : settings_(settings), admission_(admission), uptime_(uptime) {}

  // A lease of zero asks for the default. A session has the longest that has been asked for, so
  // that no client can shorten another's.
  absl::StatusOr<Opened> Open(const std::string& tenant, const std::string& id,
                              Settings::Duration lease, const SessionClient& client);

  // Null if there is none. Its lease and the client's start again when the result is dropped.
  std::shared_ptr<Session> Use(const std::string& tenant, const std::string& id,
                               const SessionClient& client);

  // Null if the session has ended, or the client has no lease in it.
  std::shared_ptr<Sequence> SequenceOf(const std::string& tenant, const std::string& id,
                                       const std::string& client);

  // Ends the client's lease, and drops its tensors. With `close_if_alone`, it closes a session that
  // has never had another client.
  void Leave(const std::string& tenant, const std::string& id, const std::string& client,
             bool close_if_alone);
  void Close(const std::string& tenant, const std::string& id);
  // Ends the leases that have run out. `now` is Uptime's.
  void Expire(Clock::time_point now);

  // By tenant, the bytes of the operator's tensors that it would keep across a reload.
  std::map<std::string, size_t> SharedBytes() const;
  // Call it after the operator's tensors have been replaced.
  void ChargeForReplaced();

  Counts Count() const;

 private:
  struct Lease {
    Settings::Duration duration{};
    Clock::time_point last_used;
    size_t calls = 0;

    bool HasEnded(Clock::time_point now) const { return calls == 0 && now >= last_used + duration; }
  };

  struct Client : Lease {
    std::shared_ptr<Sequence> sequence = std::make_shared<Sequence>();
  };

  // It lasts as long as its own lease, or any client's.
  struct Entry {
    explicit Entry(Session::Owner& owner) : session(owner) {}

    Session session;
    Lease lease;
    std::unordered_map<std::string, Client> clients;
    std::string opened_by;
    bool has_had_others = false;
  };

  struct Tenant {
    Tenant(const std::string& name, const Settings& settings, Admission& admission)
        : owner{name, settings, admission} {}

    Session::Owner owner;
    std::unordered_map<std::string, std::shared_ptr<Entry>> sessions;
    size_t clients = 0;
  };

  std::shared_ptr<Entry> Find(const std::string& tenant, const std::string& id) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<Entry> Remove(const std::string& tenant, const std::string& id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Lease* Renew(Tenant& tenant, Entry& entry, const SessionClient& client)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Settings::Duration Granted(Settings::Duration asked) const;

  const Settings& settings_;
  Admission& admission_;
  const Uptime& uptime_;
  mutable Mutex mutex_;
  std::map<std::string, Tenant> tenants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord
