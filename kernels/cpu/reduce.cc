// Reductions and scans.
#include <array>

#include "kernels/cpu/folder.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kWidestTile = 4096;

// The same chunk of `rows` neighbouring rows, each `length` lines of `width` columns. There are
// several rows only if each is one chunk, and narrow.
struct Tile {
  int64_t rows;
  int64_t length;
  int64_t width;
  int64_t chunk;
  // The position of its first element, and of the first of its chunk's totals.
  int64_t begin;
  int64_t total;
};

template <class Body>
void ForEachTile(const Span& span, const Job& job, const Body& body) {
  const int64_t chunks = span.chunks();
  const int64_t width = std::min(span.inner, kWidestTile);
  const int64_t across = DivideRoundingUp(span.inner, width);
  const bool banded = chunks == 1 && span.inner < kWide;
  const int64_t rows = banded ? std::max<int64_t>(kBand / (span.length * width), 1) : 1;
  const int64_t work = rows * span.chunk * width * job.stage.program.register_count();
  job.InParallel(DivideRoundingUp(span.outer, rows) * chunks * across, work,
                 [&](int64_t first, int64_t count) {
                   for (int64_t index = first; index < first + count; ++index) {
                     const int64_t column = index % across * width;
                     const int64_t chunk = index / across % chunks;
                     const int64_t row = index / across / chunks * rows;
                     body(Tile{std::min(rows, span.outer - row), span.LengthOf(chunk),
                               std::min(width, span.inner - column), chunk,
                               (row * span.length + chunk * span.chunk) * span.inner + column,
                               (row * chunks + chunk) * span.inner + column});
                   }
                 });
}

template <class Total>
const Total* TotalsIn(const MapInput& operand, const Job& job) {
  return reinterpret_cast<const Total*>(job.buffers[operand.index]);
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
  TileScan(const Scan& scan, const Job& job, const Interpreter& interpreter, const Tile& tile)
      : job_(job),
        interpreter_(interpreter),
        tile_(tile),
        inner_(scan.span.inner),
        totals_only_(scan.writes == Scan::Writes::kChunkTotals) {}

  void Run() const {
    if (totals_only_) return Scan([](int64_t /*at*/, int64_t /*column*/, Total /*total*/) {});
    const auto write = [this](auto finish) {
      Scan([finish, out = reinterpret_cast<T*>(job_.output) + tile_.begin](
               int64_t at, int64_t column, Total total) {
        out[at] = Running<Fn, T>::Result(finish(column, total));
      });
    };
    if (tile_.chunk == 0) return write([](int64_t /*column*/, Total total) { return total; });
    const Total* const ends = TotalsIn<Total>(job_.stage.operands.front(), job_) + tile_.total;
    const Total* const owns = TotalsIn<Total>(job_.stage.operands.back(), job_) + tile_.total;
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
    Total* const totals = totals_only_ ? reinterpret_cast<Total*>(job_.output) + tile_.total
                                       : reinterpret_cast<Total*>(room) + count;
    const auto elements = [&](int64_t at) {
      return reinterpret_cast<const T*>(
          interpreter_.Elements(job_.buffers, tile_.begin + at, count, room));
    };
    if (inner >= kWide) {
      for (int64_t line = 0; line < row_size && !job_.stop.stop_requested(); line += inner) {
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

  const Job& job_;
  const Interpreter& interpreter_;
  const Tile& tile_;
  int64_t inner_;
  bool totals_only_;
};

template <class Fn, class T>
void ScanTiles(const Scan& scan, const Job& job) {
  const Interpreter interpreter(job.stage.program, job.kernels);
  ForEachTile(scan.span, job,
              [&](const Tile& tile) { TileScan<Fn, T>(scan, job, interpreter, tile).Run(); });
}

void ListOnes(const Span& span, const Job& job) {
  const Interpreter interpreter(job.stage.program, job.kernels);
  ForEachTile(span, job, [&](const Tile& tile) {
    auto* const found = reinterpret_cast<int64_t*>(Scratch(tile.length * sizeof(int64_t)));
    interpreter.Run(job.buffers, tile.begin, tile.length, reinterpret_cast<std::byte*>(found));
    int64_t count = 0;
    for (int64_t i = 0; i < tile.length; ++i) {
      const int64_t one = found[i];
      found[count] = tile.begin + i;  // Whether it counts or not, which needs no branch.
      count += one;
    }
    const int64_t before =
        tile.chunk > 0 ? TotalsIn<int64_t>(job.stage.operands[0], job)[tile.total - 1] : 0;
    std::copy_n(found, count, reinterpret_cast<int64_t*>(job.output) + before);
  });
}

// Chunks of one length that follow each other are folded as rows, several at a time.
void ReduceRows(const Span& span, const Folder& folder, const Job& job) {
  const MapProgram& program = job.stage.program;
  const size_t size = SizeOf(program.result_dtype());
  const int64_t chunks = span.chunks();
  const int64_t most =
      std::max<int64_t>((folder.reads_in_place() ? 8 * kBand : kBand) / span.chunk, 1);
  job.InParallel(
      span.outer * chunks, span.chunk * program.register_count(), [&](int64_t first, int64_t left) {
        while (left > 0) {
          const int64_t chunk = first % chunks;
          const int64_t alike = span.length % span.chunk == 0 ? left : chunks - 1 - chunk;
          const int64_t rows = std::clamp<int64_t>(alike, 1, std::min(most, left));
          folder.Fold(job.buffers, first / chunks * span.length + chunk * span.chunk, rows,
                      span.LengthOf(chunk), 1, job.output + first * size,
                      Scratch(rows * span.chunk * size));
          first += rows;
          left -= rows;
        }
      });
}

// A mask is a whole buffer, broadcast.
bool IsMaskedOut(const Job& job) {
  const MapInput* mask = job.stage.mask();
  if (mask == nullptr) return false;
  int64_t count = 1;
  for (size_t axis = 0; axis < mask->layout.shape.size(); ++axis) {
    count *= mask->layout.strides[axis] != 0 ? mask->layout.shape[axis] : 1;
  }
  return NoneIsTrue(job.buffers[mask->index], count);
}

}  // namespace

void Compute(const Reduce& reduce, const Job& job) {
  const Span& span = reduce.span;
  const size_t size = SizeOf(job.stage.program.result_dtype());
  if (IsMaskedOut(job)) {
    std::memset(job.output, 0, span.outer * span.chunks() * span.inner * size);
    return;
  }
  const Folder folder(job.stage, job.kernels);
  if (span.inner == 1) return ReduceRows(span, folder, job);
  ForEachTile(span, job, [&](const Tile& tile) {
    std::byte* const out = job.output + tile.total * size;
    if (span.inner >= kWide) {
      return folder.FoldLines(job.buffers, tile.begin, tile.length, tile.width, out, job.stop);
    }
    folder.Fold(job.buffers, tile.begin, tile.rows, tile.length, span.inner, out,
                Scratch(tile.rows * tile.length * span.inner * size));
  });
}

void Compute(const Scan& scan, const Job& job) {
  if (scan.writes == Scan::Writes::kPlacesOfOnes) return ListOnes(scan.span, job);
  if (scan.combine == Opcode::kMaximum) return ScanTiles<math::Maximum, int64_t>(scan, job);
  Visit(job.stage.program.result_dtype(), [&]<class T>(T) {
    if constexpr (kSame<T, int64_t> || NativeFloat<T> || ComplexFloat<T>) {
      if (scan.combine == Opcode::kAdd) return ScanTiles<math::Add, T>(scan, job);
    }
    if constexpr (OneOf<T, int64_t, double, Complex128>) ScanTiles<math::Multiply, T>(scan, job);
  });
}

}  // namespace tensord::cpu
