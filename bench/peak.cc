// Prints the best instruction set, and how many multiply-adds a second so many threads can do with
// it in float32 and in float64, on operands in registers.
//
//   bench_peak THREADS
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/peak.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kSteps = 1 << 22;
// Each waits only for itself. So many hide the instruction's latency, and still fit the registers.
constexpr int kChains = 12;
constexpr int kTries = 50;

template <class D, class... Vectors>
HWY_NOINLINE void Iterate(D d, Vectors... chains) {
  volatile hn::TFromD<D> opaque = 0.5;
  const auto factor = hn::Set(d, opaque);
  for (int i = 0; i < kSteps; ++i) ((chains = hn::MulAdd(chains, factor, factor)), ...);
  opaque = (hn::GetLane(hn::SumOfLanes(d, chains)) + ...);
}

template <class T, int... kChain>
void Work(std::integer_sequence<int, kChain...>) {
  const hn::ScalableTag<T> d;
  Iterate(d, hn::Iota(d, kChain)...);
}

// The best of several tries, since other work can only lower it.
template <class T>
double Peak(int threads) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int i = 0; i < kTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> team(threads);
    for (std::thread& member : team) {
      member = std::thread([] { Work<T>(std::make_integer_sequence<int, kChains>()); });
    }
    for (std::thread& member : team) member.join();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  const double lanes = hn::Lanes(hn::ScalableTag<T>());
  return lanes * kSteps * kChains * threads / best.count();
}

void PrintPeaks(int threads) {
  std::printf("%s %.4g %.4g\n", hwy::TargetName(HWY_TARGET), Peak<float>(threads),
              Peak<double>(threads));
}

}  // namespace
}  // namespace tensord::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord {

HWY_EXPORT(PrintPeaks);

void Run(int threads) { HWY_DYNAMIC_DISPATCH(PrintPeaks)(threads); }

}  // namespace tensord

int main(int argc, char** argv) { tensord::Run(argc > 1 ? std::max(std::atoi(argv[1]), 1) : 1); }
#endif
