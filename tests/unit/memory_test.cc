#include "kernels/core/memory.h"

#include <cstdlib>

#include <gtest/gtest.h>

#include "kernels/core/lru_cache.h"

namespace tensord {
namespace {

struct Tally final : Account {
  absl::Status Charge(int /*memory*/, size_t more) override {
    if (more > 1 << 20) return absl::ResourceExhaustedError("too much");
    bytes += more;
    return absl::OkStatus();
  }
  void Refund(int /*memory*/, size_t less) override { bytes -= less; }

  size_t bytes = 0;
};

class Pool : public ::testing::Test {
 protected:
  size_t taken_ = 0;  // From the system, and not yet given back.
  std::shared_ptr<Tally> account_ = std::make_shared<Tally>();
  BufferPool::Source source_{[this](size_t size) -> absl::StatusOr<void*> {
                               taken_ += size;
                               return std::malloc(size);
                             },
                             [this](void* data, size_t size) {
                               taken_ -= size;
                               std::free(data);
                             }};
  BufferPool pool_{1 << 20, source_};
};

TEST_F(Pool, ReusesABlockForASimilarSize) {
  const std::byte* first = pool_.Allocate(100'000, account_).value()->data();
  EXPECT_EQ(account_->bytes, 0);
  const size_t taken = taken_;
  const BufferPtr second = pool_.Allocate(100'100, account_).value();
  EXPECT_EQ(second->data(), first);
  EXPECT_EQ(taken_, taken);
  EXPECT_EQ(account_->bytes, 100'100);
}

TEST_F(Pool, ThatCanResizeBlocksTakesNoMoreThanItCharges) {
  int resized = 0;
  BufferPool::Source source = source_;
  source.resize = [&](void* data, size_t size, size_t new_size) {
    ++resized;
    source_.free(data, size);
    return source_.allocate(new_size);
  };
  BufferPool pool(1 << 20, source);
  for (const size_t size : {100'032, 100'032, 104'000, 99'200}) {
    const BufferPtr buffer = pool.Allocate(size, account_).value();
    EXPECT_EQ(taken_, size);
  }
  EXPECT_EQ(resized, 2);
}

TEST_F(Pool, SparesMakeWayAndGoBackOnTrim) {
  for (size_t size = 64 << 10; size <= 1 << 20; size *= 2) {
    const BufferPtr buffer = pool_.Allocate(size, account_).value();
    EXPECT_LE(taken_, 1 << 20);
  }
  pool_.Trim();
  EXPECT_EQ(taken_, 0);
}

TEST_F(Pool, TakesNothingThatTheAccountRefuses) {
  EXPECT_FALSE(pool_.Allocate(2 << 20, account_).ok());
  EXPECT_EQ(taken_, 0);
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
