// Drives coroutines from a gRPC completion queue, so that a call's code reads straight down:
//
//   const bool ok = co_await Completion([&](void* tag) { writer.Write(reply, tag); });
//
// Not gRPC's callback API, which in 1.51 delays calls to an idle server by tens of milliseconds.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <thread>
#include <utility>

#include <grpc/grpc.h>
#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include "server/transport/task.h"

namespace tensord {

// Every tag on a Poller's queue points to one.
class Tag {
 public:
  virtual ~Tag() = default;
  virtual void Complete(bool ok) = 0;
};

// Starts an operation, and waits until its tag is completed. For one of gRPC's, the coroutine goes
// on on its polling thread, wherever it was before.
template <class Start>
class Completion final : public Tag {
 public:
  explicit Completion(Start start) : start_(start) {}

  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> waiter) {
    waiter_ = waiter;
    const Start start = start_;  // Another thread may destroy this before that returns.
    start(static_cast<Tag*>(this));
  }
  bool await_resume() const { return ok_; }

  void Complete(bool ok) override {
    ok_ = ok;
    waiter_.resume();
  }

 private:
  Start start_;
  std::coroutine_handle<> waiter_;
  bool ok_ = false;
};

// Where a coroutine goes on after an operation. It can stay only if that ends at once.
enum class Resume { kOnPoller, kHere };

// A thread that waits on one queue and runs the coroutines that belong to it.
class Poller {
 public:
  explicit Poller(std::unique_ptr<grpc::ServerCompletionQueue> queue) : queue_(std::move(queue)) {}

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }

  // Before Start, or while one of its tasks runs. The task ends on this poller.
  Detached Spawn(Task<> task) {
    ++tasks_;
    co_await task;
    if (--tasks_ == 0) tasks_.notify_all();
  }

  // The coroutine that awaits this goes on on this poller.
  Task<> Switch() {
    grpc::Alarm alarm;
    co_await Completion(
        [&](void* tag) { alarm.Set(queue(), gpr_inf_past(GPR_CLOCK_MONOTONIC), tag); });
  }

  // Starts an operation on this queue, and gives whether it has succeeded.
  template <class Start>
  auto Await(Resume resume, Start start) {
    return Completion([this, resume, start](Tag* tag) {
      if (resume == Resume::kOnPoller) return start(tag);
      // gRPC keeps the first event that this thread brings about for the thread itself.
      grpc_completion_queue_thread_local_cache_init(queue_->cq());
      start(tag);
      void* event = nullptr;
      int succeeded = 0;
      if (grpc_completion_queue_thread_local_cache_flush(queue_->cq(), &event, &succeeded) == 0)
        return;
      bool ok = succeeded != 0;
      if (!static_cast<grpc::internal::CompletionQueueTag*>(event)->FinalizeResult(&event, &ok))
        return;
      if (event == tag) return tag->Complete(ok);
      Spawn(Deliver(static_cast<Tag*>(event), ok));
    });
  }

  // From a coroutine that is about to go to a worker, which will need the core.
  void NoteHandOff() { has_handed_off_.store(true, std::memory_order_relaxed); }

  // From one of this poller's coroutines: lets it handle one event first, if one is ready.
  auto Yield() {
    return Completion([this](Tag* tag) { yielded_.push_back(tag); });
  }

  // For a coroutine whose operations may each complete at once, as a stream's do. gRPC reads its
  // sockets only for a queue that is empty, so no other connection would get a word in.
  void LookAtOtherConnections() {
    const Clock::time_point now = Clock::now();
    if (now < next_look_) return;
    next_look_ = now + kBetweenLooks;
    void* tag = nullptr;
    bool ok = false;
    always_empty_.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
  }

  void Start() {
    thread_ = std::thread([this] {
      void* tag = nullptr;
      bool ok = false;
      while (Next(tag, ok)) {
        Complete(tag, ok);
        while (!yielded_.empty()) {
          if (NextIfReady(tag, ok) == grpc::CompletionQueue::GOT_EVENT) Complete(tag, ok);
          Tag* next = yielded_.front();
          yielded_.pop_front();
          next->Complete(true);
        }
      }
    });
  }

  // After the server's Shutdown, which ends every coroutine in time.
  void Join() {
    while (const int left = tasks_) tasks_.wait(left);
    queue_->Shutdown();
    thread_.join();
  }

 private:
  using Clock = std::chrono::steady_clock;
  // Long enough for a client in Python to send its next call.
  static constexpr std::chrono::microseconds kBusyPoll{500};
  static constexpr std::chrono::microseconds kBetweenLooks{100};
  static constexpr int kEventsOfAFewCalls = 8;
  static constexpr int kLooksOfOneCall = 3;

  Task<> Deliver(Tag* tag, bool ok) {
    co_await Switch();
    tag->Complete(ok);
  }

  static void Complete(void* tag, bool ok) { static_cast<Tag*>(tag)->Complete(ok); }

  grpc::CompletionQueue::NextStatus NextIfReady(void*& tag, bool& ok) {
    return queue_->AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
  }

  // Waking a thread costs a tenth of a small call. So while events come close together, this looks
  // for the next one a moment before it sleeps. One longer gap ends that.
  bool Next(void*& tag, bool& ok) {
    const Clock::time_point until = Clock::now() + kBusyPoll;
    const bool spins = !has_handed_off_.exchange(false) && close_events_ > kEventsOfAFewCalls;
    for (int looks = 1; spins && Clock::now() < until; ++looks) {
      const auto status = NextIfReady(tag, ok);
      if (status != grpc::CompletionQueue::TIMEOUT) {
        return status == grpc::CompletionQueue::GOT_EVENT;
      }
      // A look that has only read a socket also finds nothing, and a busy thread keeps its core.
      if (looks > kLooksOfOneCall) std::this_thread::yield();
    }
    const bool open = queue_->Next(&tag, &ok);
    close_events_ = Clock::now() < until ? close_events_ + 1 : 0;
    return open;
  }

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  grpc::CompletionQueue always_empty_;
  Clock::time_point next_look_;
  std::deque<Tag*> yielded_;
  int64_t close_events_ = 0;
  std::atomic<bool> has_handed_off_ = false;
  std::atomic<int> tasks_ = 0;
  std::thread thread_;
};

}  // namespace tensord
