// The order in which waiting calls run, which a test through the server could only guess at.
#include "server/admission.h"

#include <random>

#include <gtest/gtest.h>

#include "kernels/core/reason.h"

namespace tensord {
namespace {

constexpr size_t kMiB = 1 << 20;

class Queue : public ::testing::Test {
 protected:
  using TicketPtr = std::shared_ptr<Ticket>;

  TicketPtr Ask(const std::string& tenant, size_t mebibytes, size_t request_mebibytes = 0) {
    TicketPtr ticket = admission_.Open(tenant, request_mebibytes * kMiB);
    EXPECT_TRUE(MustWait(ticket->Reserve(Lane::kLong, {kHostMemory, mebibytes * kMiB})));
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
  EXPECT_EQ(ReasonOf(waiting->Reserve(Lane::kLong, {kHostMemory, 60 * kMiB})),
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

}  // namespace
}  // namespace tensord
