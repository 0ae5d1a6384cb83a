// The order in which waiting calls run, which a test through the server could only guess at.
#include "server/runtime/admission.h"

#include <random>

#include <gmock/gmock.h>

#include "kernels/core/reason.h"
#include "server/runtime/ticket.h"

namespace tensord {
namespace {

constexpr size_t kMiB = 1 << 20;

class Queue : public ::testing::Test {
 protected:
  using TicketPtr = std::shared_ptr<Ticket>;

  TicketPtr Ask(const std::string& tenant, size_t mebibytes, size_t request_mebibytes = 0) {
    TicketPtr ticket = std::make_shared<Ticket>(admission_, tenant, request_mebibytes * kMiB);
    EXPECT_TRUE(ticket->Reserve(Lane::kLong, {kHostMemory, mebibytes * kMiB}).must_wait());
    ticket->Enqueue([this, tenant] { woken_ += tenant; });
    return ticket;
  }

  static absl::Status Leave(const TicketPtr& ticket) {
    return ticket->Leave([] { return absl::CancelledError(""); });
  }
  size_t Used() const { return admission_.Snapshot().memories[0].used; }

  Settings settings_{.workers = 4, .max_queue_size = 1000 * kMiB};
  Admission admission_{settings_, {{"cpu", 100 * kMiB}}, [](auto) {}};
  std::string woken_;
};

TEST_F(Queue, TenantsTakeTurns) {
  std::list<TicketPtr> tickets = {Ask("-", 100)};
  for (const char tenant : std::string("aaaaaabbcc")) tickets.push_back(Ask({tenant}, 100));
  while (!tickets.empty()) {
    ASSERT_EQ(Used(), 100 * kMiB);
    tickets.erase(std::ranges::find(tickets, false, &Ticket::is_waiting));
  }
  EXPECT_EQ(woken_, "aabcabcaaa");
}

TEST_F(Queue, SmallCallsPassALargeOneButDoNotStarveIt) {
  TicketPtr running = Ask("a", 30);
  const TicketPtr large = Ask("b", 80);
  const TicketPtr passes = Ask("c", 15);
  const TicketPtr would_delay_it = Ask("c", 15);
  EXPECT_TRUE(large->is_waiting());
  EXPECT_FALSE(passes->is_waiting());
  EXPECT_TRUE(would_delay_it->is_waiting());
  running.reset();
  EXPECT_EQ(woken_, "b");
  EXPECT_EQ(Leave(would_delay_it).code(), absl::StatusCode::kCancelled);
}

TEST_F(Queue, NoCallWaitsForMemoryThatHasBecomeResident) {
  const TicketPtr upload = Ask("a", 60);
  const TicketPtr waiting = Ask("a", 60);
  ASSERT_TRUE(waiting->is_waiting());
  ASSERT_EQ(upload->Charge(kHostMemory, 60 * kMiB), absl::OkStatus());
  admission_.NoteResident("a", kHostMemory, 60 * kMiB);
  EXPECT_FALSE(waiting->is_waiting());
  upload->Refund(kHostMemory, 60 * kMiB);
}

TEST_F(Queue, ACallThatWaitsForSomeClientToReadHoldsNobodyBack) {
  const TicketPtr unread = Ask("a", 30);
  unread->Finish(30 * kMiB);
  const TicketPtr large = Ask("b", 80);
  EXPECT_FALSE(Ask("c", 60)->is_waiting());
  unread->Finish();
  EXPECT_FALSE(large->is_waiting());
}

TEST_F(Queue, RequestsThatBlockEachOtherAreRefusedFromTheBack) {
  TicketPtr running = Ask("a", 50);
  const TicketPtr first = Ask("b", 70, 20);
  TicketPtr second = Ask("c", 70, 20);
  running.reset();
  EXPECT_EQ(ReasonOf(Leave(second)), Reason::kOverloaded);
  second.reset();
  EXPECT_EQ(Leave(first), absl::OkStatus());
}

TEST_F(Queue, ACallLearnsThatWhatItWaitedForHasBecomeResident) {
  const TicketPtr storing = Ask("a", 60);
  const TicketPtr waiting = Ask("b", 60);
  ASSERT_EQ(storing->Charge(kHostMemory, 60 * kMiB), absl::OkStatus());
  admission_.NoteResident("a", kHostMemory, 60 * kMiB);
  storing->Finish();
  ASSERT_EQ(Leave(waiting), absl::OkStatus());
  EXPECT_EQ(ReasonOf(waiting->Reserve(Lane::kLong, {kHostMemory, 60 * kMiB}).status().value()),
            Reason::kOutOfMemory);
}

TEST_F(Queue, UnderRandomCallsNothingIsOverdrawnStuckOrLost) {
  std::mt19937_64 random(1);
  std::vector<TicketPtr> tickets;
  for (int step = 0; step < 20'000; ++step) {
    if (tickets.size() < 1 + random() % 12) {
      tickets.push_back(Ask({static_cast<char>('a' + random() % 3)}, random() % 101));
    } else {
      const auto chosen = tickets.begin() + random() % tickets.size();
      Leave(*chosen).IgnoreError();
      tickets.erase(chosen);
    }
    const Admission::Usage usage = admission_.Snapshot();
    ASSERT_LE(usage.memories[0].used, 100 * kMiB);
    ASSERT_LE(usage.running, 4);
    ASSERT_EQ(usage.running + usage.waiting, tickets.size());
    ASSERT_TRUE(usage.waiting == 0 || usage.running > 0);
  }
  for (const TicketPtr& ticket : tickets) Leave(ticket).IgnoreError();
  tickets.clear();
  EXPECT_EQ(Used(), 0);
}

// Each of two tenants has a share of 25 MiB and two workers, and 50 MiB is anyone's.
class Shares : public Queue {
 protected:
  Shares() { settings_.tenants = 2; }

  // A resident tensor, until the result is dropped.
  std::shared_ptr<void> Store(const std::string& tenant, size_t mebibytes) {
    const auto bytes = static_cast<ptrdiff_t>(mebibytes * kMiB);
    const TicketPtr ticket = Ask(tenant, mebibytes);
    EXPECT_EQ(ticket->Charge(kHostMemory, bytes), absl::OkStatus());
    admission_.NoteResident(tenant, kHostMemory, bytes);
    ticket->Finish();
    return {this, [=, this](void*) {
              admission_.NoteResident(tenant, kHostMemory, -bytes);
              ticket->Refund(kHostMemory, bytes);
            }};
  }

  absl::Status TryFor(const std::string& tenant, size_t mebibytes) {
    return Ticket(admission_, tenant, 0)
        .Reserve(Lane::kPoller, {kHostMemory, mebibytes * kMiB})
        .status()
        .value();
  }
};

TEST_F(Shares, AreKeptFreeAndTheRestIsAnyones) {
  const auto tensor = Store("a", 75);
  const absl::Status refused = TryFor("a", 1);
  EXPECT_EQ(ReasonOf(refused), Reason::kOutOfMemory);
  EXPECT_THAT(refused.message(), ::testing::HasSubstr("25 MiB is kept free for the other tenants"));
  EXPECT_EQ(TryFor("b", 25), absl::OkStatus());
  EXPECT_EQ(ReasonOf(TryFor("b", 26)), Reason::kOutOfMemory);
}

TEST_F(Shares, HoldBesideAnothersLargeCallThatWaitsAndRequestsThatOverflow) {
  const TicketPtr running = Ask("a", 30);
  const TicketPtr large = Ask("a", 70);
  const TicketPtr unread = std::make_shared<Ticket>(admission_, "a", 200 * kMiB);
  EXPECT_EQ(Leave(Ask("b", 20, 5)), absl::OkStatus());
  EXPECT_EQ(Leave(large).code(), absl::StatusCode::kCancelled);
}

TEST_F(Shares, AreNotSpoiledByATenantsOwnCaches) {
  std::shared_ptr<void> cache;
  Admission admission(settings_, {{"cpu", 100 * kMiB}}, [&](const std::string& tenant) {
    EXPECT_EQ(tenant, "b");
    cache.reset();
  });
  const TicketPtr greedy = std::make_shared<Ticket>(admission, "a", 0);
  ASSERT_TRUE(greedy->Reserve(Lane::kPoller, {kHostMemory, 75 * kMiB}).done());
  cache = admission.ChargeForCache("b", 10 * kMiB);
  ASSERT_NE(cache, nullptr);
  EXPECT_TRUE(Ticket(admission, "b", 0).Reserve(Lane::kPoller, {kHostMemory, 25 * kMiB}).done());
}

TEST_F(Shares, OfWorkersHoldAndIdleOnesAreAnyones) {
  std::vector<TicketPtr> tickets;
  std::string started;
  for (const char tenant : std::string("aaaaabbb")) {
    if (!tickets.emplace_back(Ask({tenant}, 1))->is_waiting()) started += tenant;
  }
  EXPECT_EQ(started, "aaaabb");
  for (const TicketPtr& ticket : tickets) Leave(ticket).IgnoreError();
}

TEST_F(Shares, AreOfWhatTheOperatorLeaves) {
  ASSERT_EQ(admission_.TakeForShared(kHostMemory, 60 * kMiB), absl::OkStatus());
  const auto tensor = Store("a", 30);
  EXPECT_EQ(ReasonOf(TryFor("a", 1)), Reason::kOutOfMemory);
  EXPECT_EQ(ReasonOf(admission_.TakeForShared(kHostMemory, 5 * kMiB)), Reason::kOutOfMemory);
  EXPECT_EQ(TryFor("b", 10), absl::OkStatus());
}

TEST_F(Shares, HoldUnderRandomCallsOfOthers) {
  settings_.tenants = 5;  // 10 MiB and one worker each.
  std::mt19937_64 random(1);
  std::vector<TicketPtr> tickets;
  for (int step = 0; step < 20'000; ++step) {
    if (tickets.size() < 1 + random() % 24) {
      tickets.push_back(Ask({static_cast<char>('a' + random() % 4)}, random() % 41, random() % 21));
    } else {
      const auto chosen = tickets.begin() + random() % tickets.size();
      Leave(*chosen).IgnoreError();
      tickets.erase(chosen);
    }
    const size_t request = random() % 11;
    const TicketPtr modest = Ask("modest", 10 - request, request);
    ASSERT_EQ(Leave(modest), absl::OkStatus()) << step;
  }
  for (const TicketPtr& ticket : tickets) Leave(ticket).IgnoreError();
  tickets.clear();
  EXPECT_EQ(Used(), 0);
}

// A wait can be neither passed on nor wrapped as an error.
static_assert(!std::is_constructible_v<absl::Status, Outcome<>>);
static_assert(!std::is_constructible_v<absl::StatusOr<int>, Outcome<int>>);

TEST(Outcome, AContextGoesOnAFailureOnly) {
  const Outcome<int> failed = InContext("sum", Outcome<int>(Error(Reason::kValue, "no")));
  EXPECT_EQ(failed.WithoutValue().status(), Error(Reason::kValue, "sum: no"));
  EXPECT_TRUE(InContext("sum", Outcome<int>(Outcome<>::MustWait())).must_wait());
  EXPECT_EQ(*InContext("sum", Outcome<int>(7)), 7);
}

TEST(Outcome, AWaitCrossesALayerThatKnowsOnlyErrors) {
  const auto cross = [](const Outcome<>& from_callback) {
    WaitRelay relay;
    const absl::Status status = InContext("layer", relay.ToStatus(from_callback));
    return relay.ToOutcome(status.ok() ? absl::StatusOr<int>(7) : status);
  };
  EXPECT_TRUE(cross(absl::OkStatus()).done());
  EXPECT_TRUE(cross(Outcome<>::MustWait()).must_wait());
  EXPECT_TRUE(cross(absl::InternalError("")).failed());
}

}  // namespace
}  // namespace tensord
