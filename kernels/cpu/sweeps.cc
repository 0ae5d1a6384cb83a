#include "kernels/cpu/sweeps.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kMostRows = 4096;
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

std::vector<int64_t> RadicesOf(int64_t rows) {
  int twos = std::countr_zero<uint64_t>(rows);
  std::vector<int64_t> radices = SmallPrimesOf(rows >> twos);
  while (twos > 0) {
    const int taken = twos == 4 ? 2 : std::min(twos, 3);
    radices.push_back(1 << taken);
    twos -= taken;
  }
  return radices;
}

// Calls `body(row, column, start)` for each element. Four columns at a time are few enough for the
// cache, even if they are a power of two apart.
template <class Number, class Body>
void ForEachInColumns(int64_t rows, std::span<Number* const> columns, const Body& body) {
  for (int64_t column = 0; column < std::ssize(columns); column += 4) {
    std::array<Number*, 4> starts;
    std::copy_n(&columns[column], 4, starts.begin());
    for (int64_t row = 0; row < rows; ++row) body(row, column, starts);
  }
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
    if (std::ranges::max(lengths) <= kMostRows) return lengths;
  }
  return {};
}

int64_t BandRowBytes(int64_t rows, bool neighbours) {
  const auto fitting = std::bit_floor<uint64_t>((neighbours ? kFitsL2 : kFitsL1) / rows);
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
  for (const int64_t rows : SweepLengths(length)) {
    Sweep& sweep = sweeps_.emplace_back(Sweep{rows, span, RadicesOf(rows)});
    span *= rows;
    auto& [forward, inverse] = sweep.places;
    forward.resize(rows);
    int64_t done = 1;
    for (const int64_t radix : sweep.radices) {
      for (int64_t i = done; i-- > 0;) {
        for (int64_t j = radix; j-- > 0;) forward[i * radix + j] = forward[i] + j * done;
      }
      done *= radix;
    }
    inverse = forward;
    std::reverse(inverse.begin() + 1, inverse.end());
    sweep.roots.resize(rows);
    const int64_t turn = length / rows;
    for (int64_t j = 0; j < rows; ++j) sweep.roots[j] = roots_.Get<T>(j * turn, false);
  }
}

template <class T>
void Sweeps<T>::Run(const Slab& slab, Lines<Number> in, Lines<Number> out, bool inverse) const {
  for (const Sweep& sweep : sweeps_) RunSweep(sweep, slab, std::exchange(in, out), out, inverse);
}

template <class T>
int64_t Sweeps<T>::DigitReversed(int64_t position) const {
  int64_t reversed = 0;
  for (size_t i = sweeps_.size() - 1; i > 0; position /= sweeps_[i--].rows) {
    reversed += position % sweeps_[i].rows * sweeps_[i].span;
  }
  return reversed;
}

template <class T>
void Sweeps<T>::RunSweep(const Sweep& sweep, const Slab& slab, Lines<Number> in, Lines<Number> out,
                         bool inverse) const {
  constexpr int64_t kSize = sizeof(Number);
  const int64_t rows = sweep.rows;
  const int64_t per_line = length_ / rows;
  const int64_t columns = slab.lines() * per_line;
  const int64_t widest = BandRowBytes(rows, per_line * slab.inner > 1) / kSize;
  const bool is_first = sweep.span == 1;
  const int64_t step = sweep.span * out.along;
  slab.Share(DivideRoundingUp(columns, widest), 8 * rows * widest, [&](int64_t first, int64_t n) {
    Band band;
    band.data = reinterpret_cast<Number*>(Scratch(rows * widest * kSize));
    // The columns are numbered by [outer, per_line, inner].
    int64_t i = first * widest % slab.inner;
    int64_t c = first * widest / slab.inner % per_line;
    int64_t o = first * widest / slab.inner / per_line;
    for (int64_t index = first; index < first + n; ++index) {
      const int64_t count = std::min(widest, columns - index * widest);
      band.width = DivideRoundingUp(count * kSize, kCacheLine) * kCacheLine / kSize;
      // The last column is repeated to fill the band.
      for (int64_t lane = 0; lane < band.width; ++lane) {
        const int64_t phase = is_first ? 0 : c % sweep.span;
        const int64_t start = is_first ? DigitReversed(c) : (c - phase) * rows + phase;
        band.sources[lane] = in.At(o, is_first ? c : start, i);
        band.targets[lane] = out.At(o, start, i);
        band.turns[lane] = is_first ? 0 : per_line / sweep.span * phase;
        if (index * widest + lane + 1 >= columns || ++i < slab.inner) continue;
        i = 0;
        if (++c == per_line) c = 0, ++o;
      }
      Load(sweep, band, is_first ? per_line * in.along : step, inverse);
      Transform(sweep, band.data, rows, band.width, sweep.radices.size());

      const std::span<Number* const> targets(band.targets.data(), band.width);
      if (AreNeighbours(targets)) {
        for (int64_t row = 0; row < rows; ++row) {
          Number* const to = targets[0] + row * step;
          Prefetch(reinterpret_cast<std::byte*>(to + kRowsAhead * step), band.width * kSize);
          std::memcpy(to, band.data + row * band.width, band.width * kSize);
        }
        continue;
      }
      ForEachInColumns(rows, targets,
                       [&, data = band.data, width = band.width, step](int64_t row, int64_t lane,
                                                                       const auto& starts) {
                         for (int k = 0; k < 4; ++k)
                           std::memcpy(starts[k] + row * step, data + row * width + lane + k,
                                       kSize);
                       });
    }
  });
}

template <class T>
void Sweeps<T>::Load(const Sweep& sweep, const Band& band, int64_t step, bool inverse) const {
  const int64_t width = band.width;
  const int64_t bytes = width * sizeof(Number);
  const auto place = [data = band.data, places = sweep.places[inverse].data(), width](int64_t j) {
    return data + places[j] * width;
  };
  const std::span<Number* const> sources(band.sources.data(), width);
  const bool whole_rows = AreNeighbours(sources);
  if (!whole_rows) {
    ForEachInColumns(sweep.rows, sources, [=](int64_t j, int64_t lane, const auto& starts) {
      Number* const to = place(j) + lane;
      for (int k = 0; k < 4; ++k) std::memcpy(to + k, starts[k] + j * step, sizeof(Number));
    });
    if (sweep.span == 1) return;
  }

  // The twiddles of a row are products of two rows of roots, so few have to be looked up.
  const int64_t period = int64_t{1} << (std::bit_width<uint64_t>(sweep.rows - 1) / 2);
  auto* const fine = reinterpret_cast<Number*>(Scratch<Use::kRegisters>((period + 1) * bytes));
  Number* const coarse = fine + period * width;
  const auto look_up = [&](int64_t j, Number* to) {
    for (int64_t lane = 0; lane < width; ++lane) {
      to[lane] = roots_.Get<T>(j * band.turns[lane], inverse);
    }
  };
  for (int64_t j = 0; j < sweep.rows; ++j) {
    const Number* const from = whole_rows ? sources[0] + j * step : place(j);
    if (whole_rows) Prefetch(reinterpret_cast<const std::byte*>(from + kRowsAhead * step), bytes);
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
void Sweeps<T>::Transform(const Sweep& sweep, Number* band, int64_t rows, int64_t width,
                          size_t passes) const {
  size_t done = 0;
  int64_t span = 1;
  if (passes > 1 && rows * width * int64_t{sizeof(Number)} > kFitsL1) {
    done = passes - 1;
    span = rows / sweep.radices[done];
    for (int64_t row = 0; row < rows; row += span) {
      Transform(sweep, band + row * width, span, width, done);
    }
  }
  for (; done < passes; span *= sweep.radices[done++]) {
    loops_.pass({band, rows, width, sweep.radices[done], span, sweep.roots.data(), sweep.rows});
  }
}

template class Sweeps<float>;
template class Sweeps<double>;

}  // namespace tensord::cpu
