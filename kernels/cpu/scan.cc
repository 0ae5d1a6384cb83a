// Running totals.
#include <array>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/tiling.h"

namespace tensord::cpu {
namespace {

template <class Total>
const Total* TotalsIn(const MapInput& operand, const Launch& launch) {
  return reinterpret_cast<const Total*>(launch.buffers[operand.index]);
}

// Calls `body(i, total)` with each running total of a column, and returns the last.
template <class Fn, class T>
auto ScanColumn(const T* in, int64_t length, int64_t stride, const auto& body) {
  using Run = Running<Fn, T>;
  constexpr int64_t kElementsAhead = 512;
  auto total = Run::From(in[0]);
  body(0, total);
  int64_t i = stride;
  for (; i + 3 * stride < length * stride; i += 4 * stride) {
    __builtin_prefetch(in + i + kElementsAhead);
    // Of floats, only one addition in four waits for those before it. In double that hardly shows.
    constexpr bool kInFours = kSame<T, float>;
    auto part = kInFours ? Run::From(in[i]) : Fn::Of(total, Run::From(in[i]));
    const auto so_far = [&] { return kInFours ? Fn::Of(total, part) : part; };
#pragma GCC unroll 3
    for (int64_t k = 0; k < 3; ++k) {
      body(i + k * stride, so_far());
      part = Fn::Of(part, Run::From(in[i + (k + 1) * stride]));
    }
    body(i + 3 * stride, total = so_far());
  }
  for (; i < length * stride; i += stride) body(i, total = Fn::Of(total, Run::From(in[i])));
  return total;
}

template <class Fn, class T>
class TileScan {
 public:
  TileScan(const Scan& scan, const Launch& launch, const Interpreter& interpreter, const Tile& tile)
      : launch_(launch),
        interpreter_(interpreter),
        tile_(tile),
        inner_(scan.span.inner),
        totals_only_(scan.gives == Scan::Gives::kChunkTotals) {}

  void Run() const {
    if (totals_only_) return Scan([](int64_t /*at*/, int64_t /*column*/, Total /*total*/) {});
    const auto write = [this](auto finish) {
      Scan([finish, out = reinterpret_cast<T*>(launch_.output) + tile_.begin](
               int64_t at, int64_t column, Total total) {
        out[at] = Running<Fn, T>::Result(finish(column, total));
      });
    };
    if (tile_.chunk == 0) return write([](int64_t /*column*/, Total total) { return total; });
    const Total* const ends =
        TotalsIn<Total>(launch_.stage.operands.front(), launch_) + tile_.total;
    const Total* const owns = TotalsIn<Total>(launch_.stage.operands.back(), launch_) + tile_.total;
    const Total* const starts = ends - inner_;
    const auto carry = [=](int64_t i) { return Carry<Fn, Total>{starts[i], ends[i], owns[i]}; };
    bool is_plain = true;
    for (int64_t column = 0; column < tile_.width; ++column) is_plain &= carry(column).is_plain();
    if (!is_plain) return write([=](int64_t column, Total total) { return carry(column)(total); });
    write([=](int64_t column, Total total) { return Fn::Of(starts[column], total); });
  }

 private:
  using Total = typename Running<Fn, T>::Total;

  // Calls `body(at, column, total)` with each running total within the chunk.
  void Scan(const auto body) const {
    const int64_t inner = inner_;
    const int64_t row_size = tile_.length * inner;
    const int64_t count = inner < kWide ? tile_.rows * row_size : tile_.width;
    std::byte* const room = Scratch((count + tile_.width) * sizeof(Total));
    Total* const totals = totals_only_ ? reinterpret_cast<Total*>(launch_.output) + tile_.total
                                       : reinterpret_cast<Total*>(room) + count;
    const auto elements = [&](int64_t at) {
      return reinterpret_cast<const T*>(
          interpreter_.Elements(launch_.buffers, tile_.begin + at, count, room));
    };
    if (inner >= kWide) {
      for (int64_t line = 0; line < row_size && !launch_.stop.stop_requested(); line += inner) {
        const T* in = elements(line);
        for (int64_t i = 0; i < count; ++i) {
          const Total term = Running<Fn, T>::From(in[i]);
          body(line + i, i, totals[i] = line == 0 ? term : Fn::Of(totals[i], term));
        }
      }
      return;
    }
    const T* in = elements(0);
    for (int64_t row = 0; row < count; row += row_size) {
      for (int64_t column = 0; column < inner; ++column) {
        totals[column] = ScanColumn<Fn>(
            in + row + column, tile_.length, inner,
            [=](int64_t at, Total total) { body(row + column + at, column, total); });
      }
    }
  }

  const Launch& launch_;
  const Interpreter& interpreter_;
  const Tile& tile_;
  int64_t inner_;
  bool totals_only_;
};

template <class Fn, class T>
void ScanTiles(const Scan& scan, const Interpreter& interpreter, const Launch& launch) {
  ForEachTile(scan.span, launch,
              [&](const Tile& tile) { TileScan<Fn, T>(scan, launch, interpreter, tile).Run(); });
}

// The program gives bools.
void ListOnes(const Scan& scan, const Interpreter& interpreter, const Launch& launch) {
  constexpr int64_t kAtOnce = 32;
  ForEachTile(scan.span, launch, [&](const Tile& tile) {
    auto* const found = reinterpret_cast<int64_t*>(Scratch(tile.length * (sizeof(int64_t) + 1)));
    const auto* const mask = reinterpret_cast<const uint8_t*>(
        interpreter.Elements(launch.buffers, tile.begin, tile.length,
                             reinterpret_cast<std::byte*>(found + tile.length)));
    int64_t count = 0;
    const auto take = [&](int64_t i) {
      found[count] = tile.begin + i;  // Whether it counts or not, which needs no branch.
      count += mask[i];
    };
    int64_t at = 0;
    for (; at + kAtOnce <= tile.length; at += kAtOnce) {
      std::array<uint64_t, 4> words{};
      std::memcpy(words.data(), mask + at, sizeof words);
      if ((words[0] | words[1] | words[2] | words[3]) == 0) continue;
      for (int64_t i = 0; i < kAtOnce; ++i) take(at + i);
    }
    for (; at < tile.length; ++at) take(at);
    const int64_t before =
        tile.chunk > 0 ? TotalsIn<int64_t>(launch.stage.operands[0], launch)[tile.total - 1] : 0;
    std::copy_n(found, count, reinterpret_cast<int64_t*>(launch.output) + before);
  });
}

using Scanner = void (*)(const Scan&, const Interpreter&, const Launch&);

template <class T>
Scanner ScannerFor(Opcode combine) {
  if constexpr (kSame<T, int64_t> || NativeFloat<T> || ComplexFloat<T>) {
    if (combine == Opcode::kAdd) return ScanTiles<math::Add, T>;
  }
  if constexpr (OneOf<T, int64_t, double, Complex128>) {
    if (combine == Opcode::kMultiply) return ScanTiles<math::Multiply, T>;
  }
  if constexpr (kSame<T, int64_t> || NativeFloat<T>) {
    if (combine == Opcode::kMaximum) return ScanTiles<math::Maximum, T>;
    if (combine == Opcode::kMinimum) return ScanTiles<math::Minimum, T>;
  }
  return nullptr;
}

}  // namespace

Prepared Prepare(const Scan& scan, const Kernel& kernel, const Processor& processor) {
  const MapProgram& program = kernel.stages[0].program;
  const Scanner scanner =
      scan.gives == Scan::Gives::kPlacesOfOnes
          ? ListOnes
          : Visit(program.result_dtype(), [&]<class T>(T) { return ScannerFor<T>(scan.combine); });
  return {std::bind_front(scanner, scan, Interpreter(program, processor.kernels))};
}

}  // namespace tensord::cpu
