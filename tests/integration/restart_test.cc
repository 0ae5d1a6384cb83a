// The C++ client goes on through restarts and broken connections, and runs each request once.
#include <atomic>
#include <csignal>
#include <future>
#include <random>
#include <thread>

#include "tests/support/calls.h"

namespace tensord::testing {
namespace {

using namespace std::chrono_literals;

class Restarts : public ::testing::Test {
 protected:
  void Restart(int signal) {
    server_->Signal(signal);
    server_->ExitCode();
    server_.emplace(flags_);
  }

  // Restarts it several times while `step` is called. Returns how often that was.
  int64_t WhileRestarting(int signal, const std::function<void()>& step) {
    std::atomic<bool> done = false;
    std::atomic<int64_t> steps = 0;
    std::jthread program([&] {
      for (; !done && !HasFailure(); ++steps) step();
    });
    std::mt19937 random(1);
    for (int round = 0; round < 8 && !HasFailure(); ++round) {
      const int64_t before = steps;
      EXPECT_TRUE(Eventually([&] { return steps > before; }));
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
      Restart(signal);
    }
    done = true;
    program.join();
    return steps;
  }

  Client client() const { return server_->client().WithRetries(6); }

  int64_t Counter() { return Must(session_.Download({"n"})).values<int64_t>()[0]; }

  const Scratch folder_;
  const Strings flags_ = {"--listen", "unix:" + folder_ / "socket", "--state-dir",
                          folder_ / "state"};
  std::optional<Server> server_{std::in_place, flags_};
  Session session_ = Must(client().OpenSession());
  const RemoteTensor n_ = Must(session_.Upload(Tensor::Of<int64_t>({0}), "n", {.durable = true}));
};

TEST_F(Restarts, ADurableUpdateRunsOnceThroughCrashes) {
  EXPECT_TRUE(session_.durable() && n_.durable);
  const int64_t steps = WhileRestarting(SIGKILL, [&] {
    const auto result = session_.Execute("add", {n_, 1}, {}, {.store_as = {"n"}, .durable = true});
    ASSERT_EQ(result.status(), absl::OkStatus());
    EXPECT_EQ(result->stored.at(0).type, n_.type);
  });
  EXPECT_EQ(Counter(), steps);
}

TEST_F(Restarts, APipelineOfDurableUpdatesRunsEachOnceThroughCrashes) {
  Pipeline pipeline = session_.OpenPipeline();
  const int64_t steps = WhileRestarting(SIGKILL, [&] {
    std::array<Pipeline::Reply, 5> replies;
    for (Pipeline::Reply& reply : replies) {
      reply = pipeline.Execute("add", {n_, 1}, {},
                               {.store_as = {"n"}, .needs_previous = true, .durable = true});
    }
    for (Pipeline::Reply& reply : replies) EXPECT_EQ(reply.get().status(), absl::OkStatus());
  });
  EXPECT_EQ(Counter(), 5 * steps);
}

TEST_F(Restarts, NoCallNoticesAnOrderlyOne) {
  Pipeline pipeline = session_.OpenPipeline();
  int64_t count = 0;
  WhileRestarting(SIGTERM, [&] {
    const auto one = session_.Upload(Tensor::Of(std::vector<int64_t>(1 << 19, 1)));
    ASSERT_EQ(one.status(), absl::OkStatus());
    const auto sum = session_.Execute("add", {n_, *one}, {}, {.store_as = {"n"}});
    ASSERT_EQ(sum.status(), absl::OkStatus());
    auto failed = pipeline.Execute("sine", {n_});
    auto skipped =
        pipeline.Execute("add", {n_, 9}, {}, {.store_as = {"n"}, .needs_previous = true});
    auto added = pipeline.Execute("add", {n_, 1}, {}, {.store_as = {"n"}});
    EXPECT_EQ(ReasonOf(failed.get().status()), Reason::kUnknownOp);
    EXPECT_EQ(ReasonOf(skipped.get().status()), Reason::kSkipped);
    EXPECT_EQ(added.get().status(), absl::OkStatus());
    EXPECT_EQ(Counter(), count += 2);
  });
}

TEST_F(Restarts, ASessionWithDurableTensorsOutlivesItsHandles) {
  const std::string id = session_.id();
  session_ = Must(client().OpenSession());
  Restart(SIGKILL);
  session_ = Must(client().OpenSession({.id = id, .must_exist = true}));
  EXPECT_EQ(Counter(), 0);
}

TEST_F(Restarts, ACallGivesUpAtItsTimeoutAndAPipelineWhenItIsCancelled) {
  Pipeline pipeline = session_.OpenPipeline();
  server_->Signal(SIGKILL);
  server_->ExitCode();
  EXPECT_FALSE(session_.Execute("sin", {n_}, {}, {.timeout = 200ms}).ok());
  auto waiting = pipeline.Execute("sin", {n_});
  pipeline.Cancel();
  EXPECT_TRUE(absl::IsCancelled(waiting.get().status()));
}

}  // namespace
}  // namespace tensord::testing
