// A coroutine that another awaits. It starts when it is awaited, and the other goes on on whichever
// thread it ends.
//
// Not Asio's awaitable, whose executors and queues are an eighth of a small call's instructions.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace tensord {

template <class T>
struct TaskResult {
  void return_value(T result) { value.emplace(std::move(result)); }
  T Take() { return *std::move(value); }

  std::optional<T> value;
};

template <>
struct TaskResult<void> {
  void return_void() {}
  void Take() {}
};

template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type;  // NOLINT(readability-identifier-naming)
  using Handle = std::coroutine_handle<promise_type>;

  struct Return : std::suspend_always {
    std::coroutine_handle<> await_suspend(Handle ended) noexcept { return ended.promise().caller; }
  };

  struct promise_type : TaskResult<T> {  // NOLINT(readability-identifier-naming)

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    Return final_suspend() noexcept { return {}; }
    void unhandled_exception() { std::terminate(); }

    std::coroutine_handle<> caller;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  Handle await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() { return handle_.promise().Take(); }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// A coroutine that nobody awaits. It starts at once.
struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

}  // namespace tensord
