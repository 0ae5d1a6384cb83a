// The open sessions, their clients and their leases. Each tenant has its own, even under the same
// id.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/mutex.h"
#include "server/runtime/sequence.h"
#include "server/runtime/state/durable_session.h"
#include "server/runtime/uptime.h"

namespace tensord {

// One of the programs that use a session, as its calls describe it.
struct SessionClient {
  // Empty if it has given none. Then no tensors are its own.
  std::string id;
  // Zero for the default.
  Settings::Duration lease{};
};

inline absl::Status DrainingError() {
  return Error(Reason::kDraining, "the server is shutting down");
}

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

  Sessions(const Settings& settings, const Devices& devices, const SharedStore& shared,
           Admission& admission, const Uptime& uptime);

  // Whether they outlive the server.
  bool are_durable() const { return state_.is_used(); }
  // Opens the session if an earlier server has left it on disk.
  absl::Status Recover(const std::string& tenant, const std::string& id);

  // A lease of zero asks for the default. A session has the longest that has been asked for, so
  // that no client can shorten another's.
  absl::StatusOr<Opened> Open(const std::string& tenant, const std::string& id,
                              Settings::Duration lease, const SessionClient& client);

  // Null if there is none. Its lease and the client's start again when the result is dropped.
  std::shared_ptr<DurableSession> Use(const std::string& tenant, const std::string& id,
                                      const SessionClient& client);

  // Fails if the session has ended, or the client has no lease in it.
  absl::StatusOr<std::shared_ptr<Sequence>> SequenceOf(const std::string& tenant,
                                                       const std::string& id,
                                                       const std::string& client);

  // Ends the client's lease, and drops its tensors. With `close_if_alone`, it closes a session that
  // has no durable tensors and has never had another client.
  void Leave(const std::string& tenant, const std::string& id, const std::string& client,
             bool close_if_alone);
  absl::Status Close(const std::string& tenant, const std::string& id);
  // Ends the leases that have run out. `now` is Uptime's.
  void Expire(Clock::time_point now);

  // By tenant, the bytes of the operator's tensors that it would keep across a reload.
  std::map<std::string, size_t> SharedBytes() const;
  // Call it after the operator's tensors have been replaced.
  void ChargeForReplaced();

  Counts Count() const;

  // The steps of leaving the sessions to the next server. After the first, none is opened here, and
  // other servers know to wait for these.
  void BeginHandover();
  // Hands over those that have no calls or, once they are interrupted, no work under way. Returns
  // how many are left.
  size_t HandOverIdle(const std::stop_token& stop);
  // Asks the work in all sessions to stop.
  void Interrupt() { interruption_.request_stop(); }
  std::stop_token interruption() const { return interruption_.get_token(); }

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
    Entry(Session::Owner& owner, const std::string& id, StateDir& state, const Devices& devices)
        : session(owner, id, state, devices) {}

    DurableSession session;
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
  // Fails unless the tenant may open one more.
  absl::StatusOr<Tenant*> FindRoom(const std::string& tenant) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Lease* Renew(Tenant& tenant, Entry& entry, const SessionClient& client)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<std::shared_ptr<Entry>> All() const;
  // Of those that `is_due` chooses, which runs under the lock.
  size_t HandOver(absl::FunctionRef<bool(const Entry&)> is_due, const std::stop_token& stop);
  void HandOverWanted();
  void KeepSweeping(const std::stop_token& stop);
  Settings::Duration Granted(Settings::Duration asked) const;

  const Settings& settings_;
  const Devices& devices_;
  const SharedStore& shared_;
  Admission& admission_;
  const Uptime& uptime_;
  StateDir state_;
  std::stop_source interruption_;
  // So that calls which come together for one session do not take each other for another server.
  std::array<Mutex, 64> recovering_;
  mutable Mutex mutex_;
  bool is_handing_over_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<std::string, Tenant> tenants_ ABSL_GUARDED_BY(mutex_);
  std::jthread sweeper_;
};

}  // namespace tensord
