#include "kernels/cpu/sweeps.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kLongestSweep = 4096;
constexpr int64_t kLongestBandRow = 512;
constexpr int64_t kFitsL1 = 16 << 10;
constexpr int64_t kFitsL2 = 256 << 10;
// How many rows ahead memory is asked for. The processor does not foresee long strides.
constexpr int64_t kRowsAhead = 8;

// From the largest down. Empty if one is too large, or for 1.
std::vector<int64_t> SmallPrimesOf(int64_t n) {
  std::vector<int64_t> primes;
  for (int64_t prime = 2; prime <= kLargestRadix && n > 1; ++prime) {
    for (; n % prime == 0; n /= prime) primes.insert(primes.begin(), prime);
  }
  return n == 1 ? primes : std::vector<int64_t>();
}

std::vector<int64_t> RadicesOf(int64_t length) {
  int twos = std::countr_zero<uint64_t>(length);
  std::vector<int64_t> radices = SmallPrimesOf(length >> twos);
  while (twos > 0) {
    const int taken = twos == 4 ? 2 : std::min(twos, 3);
    radices.push_back(1 << taken);
    twos -= taken;
  }
  return radices;
}

// Calls `body(j, lane, starts)` for element j of four columns from `lane` on. That is few enough
// for the cache, even if they are a power of two apart. The next four are fetched meanwhile.
template <class Number, class Body>
void ForEachInColumns(std::span<Number* const> columns, int64_t length, int64_t step, Body body) {
  for (int64_t lane = 0; lane < std::ssize(columns); lane += 4) {
    std::array<Number*, 4> starts;
    std::copy_n(&columns[lane], 4, starts.begin());
    const int64_t pitch = starts[1] - starts[0];
    for (int64_t j = 0; j < length; ++j) {
      __builtin_prefetch(starts[0] + (4 + (j & 3)) * pitch + j * step, 0, 2);
      body(j, lane, starts);
    }
  }
}

// A function from an index to the start of its row.
template <class Number>
auto RowFinder(Number* band, int64_t width, const std::vector<int32_t>& rows) {
  return [=, rows = rows.data()](int64_t j) { return band + rows[j] * width; };
}

template <class Number>
[[gnu::always_inline]] inline void PrefetchRow(const Number* row, int64_t width) {
  Prefetch(reinterpret_cast<const std::byte*>(row), width * sizeof(Number));
}

template <class Number>
bool AreNeighbours(std::span<Number* const> columns) {
  return std::ranges::adjacent_find(columns, [](Number* a, Number* b) { return b != a + 1; }) ==
         columns.end();
}

}  // namespace

std::vector<int64_t> SweepLengths(int64_t length) {
  if (length == 1) return {1};
  const std::vector<int64_t> primes = SmallPrimesOf(length);
  for (size_t count = 1; count <= primes.size(); ++count) {
    std::vector<int64_t> lengths(count, 1);
    for (const int64_t prime : primes) *std::ranges::min_element(lengths) *= prime;
    if (std::ranges::max(lengths) <= kLongestSweep) return lengths;
  }
  return {};
}

int64_t BandRowBytes(int64_t length, bool neighbours) {
  const auto fitting = std::bit_floor<uint64_t>((neighbours ? kFitsL2 : kFitsL1) / length);
  return std::clamp<int64_t>(fitting, (neighbours ? 2 : 1) * kCacheLine, kLongestBandRow);
}

template <class T>
struct Sweeps<T>::Band {
  static constexpr int64_t kWidest = kLongestBandRow / sizeof(Number);

  Number* data;
  int64_t width;
  // Where each column starts in memory.
  std::array<Number*, kWidest> sources;
  std::array<Number*, kWidest> targets;
  // Element j of a column is first multiplied by the root whose power is j times this.
  std::array<int64_t, kWidest> turns;
};

template <class T>
Sweeps<T>::Sweeps(int64_t length, const FourierLoops<T>& loops, std::byte* room)
    : length_(length), loops_(loops), roots_(length, room) {
  int64_t span = 1;
  for (const int64_t part : SweepLengths(length)) {
    AddSweep(part, span);
    span *= part;
  }
}

template <class T>
void Sweeps<T>::AddSweep(int64_t length, int64_t span) {
  Sweep& sweep = sweeps_.emplace_back(Sweep{length, span});
  sweep.roots.resize(length);
  const int64_t turn = length_ / length;
  for (int64_t j = 0; j < length; ++j) sweep.roots[j] = roots_.Get<T>(j * turn, false);

  auto& [forward, inverse] = sweep.places;
  forward.resize(length);
  sweep.slots.resize(length);
  int64_t done = 1;
  for (const int64_t radix : RadicesOf(length)) {
    const int64_t step = std::exchange(sweep.rows, radix * sweep.rows | 1);
    sweep.passes.push_back(
        {radix, done, sweep.slots.data(), step, sweep.roots.data(), length / done / radix});
    for (int64_t i = done; i-- > 0;) {
      for (int64_t j = radix; j-- > 0;) {
        forward[i * radix + j] = forward[i] + j * step;
        sweep.slots[j * done + i] = sweep.slots[i] + j * step;
      }
    }
    done *= radix;
  }
  inverse = forward;
  std::reverse(inverse.begin() + 1, inverse.end());
}

template <class T>
void Sweeps<T>::Run(const Slab& slab, Lines<Number> in, Lines<Number> out, bool inverse) const {
  for (const Sweep& sweep : sweeps_) RunSweep(sweep, slab, std::exchange(in, out), out, inverse);
}

template <class T>
int64_t Sweeps<T>::DigitReversed(int64_t position) const {
  int64_t reversed = 0;
  for (size_t i = sweeps_.size() - 1; i > 0; position /= sweeps_[i--].length) {
    reversed += position % sweeps_[i].length * sweeps_[i].span;
  }
  return reversed;
}

template <class T>
void Sweeps<T>::RunSweep(const Sweep& sweep, const Slab& slab, Lines<Number> in, Lines<Number> out,
                         bool inverse) const {
  constexpr int64_t kSize = sizeof(Number);
  const int64_t length = sweep.length;
  const int64_t per_line = length_ / length;
  const int64_t columns = slab.lines() * per_line;
  const int64_t widest = BandRowBytes(length, per_line * slab.inner > 1) / kSize;
  const bool is_first = sweep.span == 1;
  const int64_t step = sweep.span * out.along;
  slab.Share(DivideRoundingUp(columns, widest), 8 * length * widest, [&](int64_t first, int64_t n) {
    Band band;
    band.data = reinterpret_cast<Number*>(Scratch(sweep.rows * widest * kSize));
    // The columns are numbered by [outer, per_line, inner].
    int64_t i = first * widest % slab.inner;
    int64_t c = first * widest / slab.inner % per_line;
    int64_t o = first * widest / slab.inner / per_line;
    for (int64_t index = first; index < first + n; ++index) {
      const int64_t count = std::min(widest, columns - index * widest);
      band.width = DivideRoundingUp(count * kSize, kCacheLine) * kCacheLine / kSize;
      // The last column is repeated to fill the band.
      for (int64_t lane = 0; lane < band.width; ++lane) {
        // A later sweep takes the same term of each of `length` neighbouring transforms.
        const int64_t phase = is_first ? 0 : c % sweep.span;
        const int64_t start = is_first ? DigitReversed(c) : (c - phase) * length + phase;
        band.sources[lane] = in.At(o, is_first ? c : start, i);
        band.targets[lane] = out.At(o, start, i);
        band.turns[lane] = is_first ? 0 : per_line / sweep.span * phase;
        if (index * widest + lane + 1 >= columns || ++i < slab.inner) continue;
        i = 0;
        if (++c == per_line) c = 0, ++o;
      }
      Load(sweep, band, is_first ? per_line * in.along : step, inverse);
      Transform(sweep.passes, band.data, band.width);
      Store(sweep, band, step);
    }
  });
}

template <class T>
void Sweeps<T>::Load(const Sweep& sweep, const Band& band, int64_t step, bool inverse) const {
  const int64_t width = band.width;
  const int64_t bytes = width * sizeof(Number);
  const auto place = RowFinder(band.data, width, sweep.places[inverse]);
  const std::span<Number* const> sources(band.sources.data(), width);
  const bool whole_rows = AreNeighbours(sources);
  if (!whole_rows) {
    ForEachInColumns(sources, sweep.length, step, [=](int64_t j, int64_t lane, const auto& starts) {
      Number* const to = place(j) + lane;
      for (int k = 0; k < 4; ++k) std::memcpy(to + k, starts[k] + j * step, sizeof(Number));
    });
    if (sweep.span == 1) return;
  }

  // The twiddles of a row are products of two rows of roots, so few have to be looked up.
  const int64_t period = int64_t{1} << (std::bit_width<uint64_t>(sweep.length - 1) / 2);
  auto* const fine = reinterpret_cast<Number*>(Scratch<Use::kRegisters>((period + 1) * bytes));
  Number* const coarse = fine + period * width;
  const auto look_up = [&](int64_t j, Number* to) {
    for (int64_t lane = 0; lane < width; ++lane) {
      to[lane] = roots_.Get<T>(j * band.turns[lane], inverse);
    }
  };
  for (int64_t j = 0; j < sweep.length; ++j) {
    const Number* const from = whole_rows ? sources[0] + j * step : place(j);
    if (whole_rows) PrefetchRow(from + kRowsAhead * step, width);
    if (sweep.span == 1) {
      std::memcpy(place(j), from, bytes);
      continue;
    }
    const int64_t phase = j & (period - 1);
    if (j < period) look_up(j, fine + j * width);
    if (phase == 0) look_up(j, coarse);
    loops_.twist(place(j), from, coarse, fine + phase * width, width);
  }
}

// Depth first, so that most passes find their rows in the L1 cache.
template <class T>
void Sweeps<T>::Transform(std::span<const Pass<T>> passes, Number* band, int64_t width) const {
  if (passes.empty()) return;
  const Pass<T>& last = passes.back();
  const int64_t length = last.radix * last.span;
  if (length * width * int64_t{sizeof(Number)} > kFitsL1) {
    for (int64_t j = 0; j < last.radix; ++j) {
      Transform(passes.first(passes.size() - 1), band + j * last.step * width, width);
    }
    passes = passes.last(1);
  }
  for (const Pass<T>& pass : passes) loops_.pass(pass, band, length, width);
}

template <class T>
void Sweeps<T>::Store(const Sweep& sweep, const Band& band, int64_t step) const {
  const auto term = RowFinder(band.data, band.width, sweep.slots);
  const std::span<Number* const> targets(band.targets.data(), band.width);
  if (!AreNeighbours(targets)) {
    const auto copy = [=](int64_t j, int64_t lane, const auto& starts) {
      const Number* const from = term(j) + lane;
      for (int k = 0; k < 4; ++k) std::memcpy(starts[k] + j * step, from + k, sizeof(Number));
    };
    return ForEachInColumns(targets, sweep.length, step, copy);
  }
  for (int64_t j = 0; j < sweep.length; ++j) {
    PrefetchRow(targets[0] + (j + kRowsAhead) * step, band.width);
    std::copy_n(term(j), band.width, targets[0] + j * step);
  }
}

template class Sweeps<float>;
template class Sweeps<double>;

}  // namespace tensord::cpu
