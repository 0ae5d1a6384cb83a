#include "kernels/core/memory.h"

#include <cstdlib>

#include <gtest/gtest.h>

#include "kernels/core/lru_cache.h"
#include "kernels/core/reason.h"

namespace tensord {
namespace {

class Pool : public ::testing::Test {
 protected:
  size_t taken_ = 0;  // From the system, and not yet given back.
  MemoryBudget budget_{"cpu", 1 << 20};
  BufferPool pool_{budget_,
                   {[this](size_t size) -> absl::StatusOr<void*> {
                      taken_ += size;
                      return std::malloc(size);
                    },
                    [this](void* data, size_t size) {
                      taken_ -= size;
                      std::free(data);
                    }}};
};

TEST_F(Pool, ReusesABlockForASimilarSize) {
  const std::byte* first = pool_.Allocate(100'000).value()->data();
  EXPECT_EQ(budget_.used(), 0);
  const size_t taken = taken_;
  const BufferPtr second = pool_.Allocate(100'100).value();
  EXPECT_EQ(second->data(), first);
  EXPECT_EQ(taken_, taken);
  EXPECT_EQ(budget_.used(), 100'100);
}

TEST_F(Pool, SparesMakeWayAndGoBackOnTrim) {
  for (size_t size = 64 << 10; size <= 1 << 20; size *= 2) {
    const BufferPtr buffer = pool_.Allocate(size).value();
    EXPECT_LE(taken_, budget_.limit());
  }
  pool_.Trim();
  EXPECT_EQ(taken_, 0);
}

TEST_F(Pool, TellsNeverFromNotNow) {
  const BufferPtr held = pool_.Allocate(600 << 10).value();
  EXPECT_EQ(ReasonOf(pool_.Allocate(600 << 10).status()), Reason::kOverloaded);
  EXPECT_EQ(ReasonOf(pool_.Allocate(2 << 20).status()), Reason::kOutOfMemory);
  EXPECT_EQ(budget_.used(), 600 << 10);
}

TEST(LruCache, EvictsTheLeastRecentlyUsedByCost) {
  LruCache<int> cache(10);
  cache.Insert("a", std::make_shared<int>(1), 4);
  const std::shared_ptr<int> held = cache.Insert("b", std::make_shared<int>(2), 4);
  EXPECT_EQ(*cache.Insert("a", std::make_shared<int>(9), 4), 1);
  cache.Insert("c", std::make_shared<int>(3), 4);
  EXPECT_EQ(cache.Find("b"), nullptr);
  EXPECT_EQ(*held, 2);

  EXPECT_EQ(*cache.Insert("huge", std::make_shared<int>(4), 11), 4);
  EXPECT_EQ(cache.Find("huge"), nullptr);
  EXPECT_NE(cache.Find("a"), nullptr);
  EXPECT_NE(cache.Find("c"), nullptr);
}

}  // namespace
}  // namespace tensord
