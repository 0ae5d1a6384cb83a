// Joins a gRPC completion queue to Boost.Asio, so that a handler is a straight coroutine:
//
//   const bool ok = co_await Completion([&](void* tag) { writer.Write(reply, tag); });
//
// Not gRPC's callback API, which in 1.51 delays calls to an idle server by tens of milliseconds.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include <boost/asio/append.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <grpcpp/completion_queue.h>

namespace tensord {

namespace asio = boost::asio;

// Every tag on a Poller's queue points to one.
class Tag {
 public:
  virtual ~Tag() = default;
  virtual void Complete(bool ok) = 0;
};

template <class Handler>
class ResumingTag final : public Tag {
 public:
  explicit ResumingTag(Handler handler) : handler_(std::move(handler)) {}

  void Complete(bool ok) override {
    asio::post(asio::append(std::move(handler_), ok));
    delete this;
  }

 private:
  Handler handler_;
};

// Starts a gRPC operation and waits for its tag. The coroutine may have moved to any thread; it
// goes on on its polling thread.
template <class Start>
asio::awaitable<bool> Completion(Start start) {
  const auto initiate = [start]<class Handler>(Handler handler) {
    start(static_cast<Tag*>(new ResumingTag<Handler>(std::move(handler))));
  };
  return asio::async_initiate<decltype(asio::use_awaitable), void(bool)>(initiate,
                                                                         asio::use_awaitable);
}

// A thread that waits on one queue and runs the coroutines that belong to it. It sleeps in gRPC and
// not in Asio, so those coroutines may wait only for completions, and for a hop to another thread.
class Poller {
 public:
  explicit Poller(std::unique_ptr<grpc::ServerCompletionQueue> queue) : queue_(std::move(queue)) {}

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }

  // Before Start, or from one of this poller's coroutines.
  void Spawn(asio::awaitable<void> coroutine) {
    asio::co_spawn(context_, std::move(coroutine), [](const std::exception_ptr& escaped) {
      if (escaped) std::rethrow_exception(escaped);
    });
  }

  void Start() {
    thread_ = std::thread([this] {
      context_.poll();
      void* tag = nullptr;
      bool ok = false;
      while (Next(tag, ok)) {
        static_cast<Tag*>(tag)->Complete(ok);
        context_.poll();
        if (context_.stopped() && !finished_.test_and_set()) finished_.notify_all();
      }
    });
  }

  // After the server's Shutdown, which ends every coroutine in time.
  void Join() {
    finished_.wait(false);
    queue_->Shutdown();
    thread_.join();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::microseconds kBusyPoll{200};
  static constexpr int kEventsOfAFewCalls = 8;

  // Waking a thread costs a tenth of a small call. So while events come close together, this looks
  // for the next one a moment before it sleeps. One longer gap ends that.
  bool Next(void*& tag, bool& ok) {
    const Clock::time_point until = Clock::now() + kBusyPoll;
    while (close_events_ > kEventsOfAFewCalls && Clock::now() < until) {
      const auto status = queue_->AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
      if (status != grpc::CompletionQueue::TIMEOUT)
        return status == grpc::CompletionQueue::GOT_EVENT;
      std::this_thread::yield();
    }
    const bool open = queue_->Next(&tag, &ok);
    close_events_ = Clock::now() < until ? close_events_ + 1 : 0;
    return open;
  }

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  asio::io_context context_{1};
  int64_t close_events_ = 0;
  std::atomic_flag finished_;
  std::thread thread_;
};

}  // namespace tensord
