// Locks whose rules the compiler checks. Clang does so in `./dev lint`, and GCC ignores them.
//
// It checks a lambda by itself, so one that runs under its caller's lock says so with
// ABSL_EXCLUSIVE_LOCKS_REQUIRED. It does not check constructors or destructors.
#pragma once

#include <mutex>

#include <absl/base/thread_annotations.h>

// Abseil's macro does not say how the mutex was held, so Clang 14 would not see it taken again.
#ifdef __clang__
#define TENSORD_RELEASES_EXCLUSIVE(mutex) __attribute__((release_capability(mutex)))
#else
#define TENSORD_RELEASES_EXCLUSIVE(mutex)
#endif

namespace tensord {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  friend class Lock;

  std::mutex mutex_;
};

// Holds a mutex for its scope. A std::condition_variable_any can wait with it.
class ABSL_SCOPED_LOCKABLE Lock {
 public:
  explicit Lock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~Lock() ABSL_UNLOCK_FUNCTION() = default;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }

  // For a std::condition_variable to wait with.
  std::unique_lock<std::mutex>& native() { return lock_; }

 private:
  std::unique_lock<std::mutex> lock_;
};

// Lets go of a mutex that is held, for its scope.
class ABSL_SCOPED_LOCKABLE Unlock {
 public:
  explicit Unlock(Mutex& mutex) TENSORD_RELEASES_EXCLUSIVE(mutex) : mutex_(mutex) {
    mutex_.unlock();
  }
  Unlock(const Unlock&) = delete;
  ~Unlock() ABSL_UNLOCK_FUNCTION() { mutex_.lock(); }

 private:
  Mutex& mutex_;
};

}  // namespace tensord
