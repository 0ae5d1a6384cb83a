// Reductions and scans.
#include <array>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

// From this many columns on, a chunk is taken a line at a time and not whole.
constexpr int64_t kWide = 256;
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
const Total* CarriesOf(const Job& job) {
  return reinterpret_cast<const Total*>(job.buffers[job.stage.operands[0].index]);
}

template <class Fn, class T>
void ScanTiles(const Scan& scan, const Job& job) {
  using Total = Running<T>;
  const Interpreter interpreter(job.stage.program, job.kernels);
  const int64_t inner = scan.span.inner;
  ForEachTile(scan.span, job, [&](const Tile& tile) {
    const Total* carry = tile.chunk > 0 ? CarriesOf<Total>(job) + tile.total - inner : nullptr;
    const auto finished = [carry](Total total, int64_t column) {
      return CastTo<T>(carry != nullptr ? Fn::Of(carry[column], total) : total);
    };
    const int64_t count = inner < kWide ? tile.rows * tile.length * inner : tile.width;
    std::byte* const room = Scratch((count + 2 * tile.width) * sizeof(Total));
    const auto elements = [&](int64_t begin) {
      return reinterpret_cast<const T*>(interpreter.Elements(job.buffers, begin, count, room));
    };
    T* out = reinterpret_cast<T*>(job.output) + tile.begin;
    if (inner >= kWide) {
      Total* const totals = reinterpret_cast<Total*>(room) + count;
      for (int64_t line = 0; line < tile.length && !job.stop.stop_requested();
           ++line, out += inner) {
        const T* in = elements(tile.begin + line * inner);
        for (int64_t i = 0; i < count; ++i) {
          totals[i] = line == 0 ? CastTo<Total>(in[i]) : Fn::Of(totals[i], CastTo<Total>(in[i]));
          out[i] = finished(totals[i], i);
        }
      }
      return;
    }
    const T* in = elements(tile.begin);
    const int64_t row_size = tile.length * inner;
    for (int64_t row = 0; row < count; row += row_size) {
      for (int64_t column = 0; column < inner; ++column) {
        auto total = CastTo<Total>(in[row + column]);
        out[row + column] = finished(total, column);
        for (int64_t i = row + column + inner; i < row + row_size; i += inner) {
          total = Fn::Of(total, CastTo<Total>(in[i]));
          out[i] = finished(total, column);
        }
      }
    }
  });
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
    const int64_t before = tile.chunk > 0 ? CarriesOf<int64_t>(job)[tile.total - 1] : 0;
    std::copy_n(found, count, reinterpret_cast<int64_t*>(job.output) + before);
  });
}

// Chunks of one length that follow each other are folded as rows, several at a time.
void ReduceRows(const Reduce& reduce, const Job& job) {
  const MapProgram& program = job.stage.program;
  const Interpreter interpreter(program, job.kernels);
  const size_t size = SizeOf(program.result_dtype());
  const Span& span = reduce.span;
  const int64_t chunks = span.chunks();
  // Elements that lie ready in memory need not fit in the cache.
  const bool is_ready = program.instructions.empty() && program.inputs[0].in_memory() &&
                        program.inputs[0].layout.IsContiguous();
  const int64_t most = std::max<int64_t>((is_ready ? 8 * kBand : kBand) / span.chunk, 1);
  job.InParallel(
      span.outer * chunks, span.chunk * program.register_count(), [&](int64_t first, int64_t left) {
        while (left > 0) {
          const int64_t chunk = first % chunks;
          const int64_t alike = span.length % span.chunk == 0 ? left : chunks - 1 - chunk;
          const int64_t rows = std::clamp<int64_t>(alike, 1, std::min(most, left));
          interpreter.Fold(reduce.combine, job.buffers,
                           first / chunks * span.length + chunk * span.chunk, rows,
                           span.LengthOf(chunk), 1, job.output + first * size,
                           Scratch(rows * span.chunk * size));
          first += rows;
          left -= rows;
        }
      });
}

}  // namespace

void Compute(const Reduce& reduce, const Job& job) {
  const int64_t inner = reduce.span.inner;
  if (inner == 1) return ReduceRows(reduce, job);
  const Interpreter interpreter(job.stage.program, job.kernels);
  const DType dtype = job.stage.program.result_dtype();
  const size_t size = SizeOf(dtype);
  const Folds folds = job.kernels.loops.FoldsFor(reduce.combine, dtype);
  ForEachTile(reduce.span, job, [&](const Tile& tile) {
    std::byte* const out = job.output + tile.total * size;
    if (inner < kWide) {
      return interpreter.Fold(reduce.combine, job.buffers, tile.begin, tile.rows, tile.length,
                              inner, out, Scratch(tile.rows * tile.length * inner * size));
    }
    std::byte* const room = Scratch(kAbreast * tile.width * size);
    const auto line_at = [&](int64_t line) {
      return interpreter.Elements(job.buffers, tile.begin + line * inner, tile.width,
                                  room + line % kAbreast * tile.width * size);
    };
    interpreter.Run(job.buffers, tile.begin, tile.width, out);
    int64_t line = 1;
    for (; line + kAbreast <= tile.length && !job.stop.stop_requested(); line += kAbreast) {
      folds.lines(out, {line_at(line), line_at(line + 1), line_at(line + 2), line_at(line + 3)},
                  tile.width);
    }
    for (; line < tile.length && !job.stop.stop_requested(); ++line) {
      folds.pairs(out, out, line_at(line), tile.width);
    }
  });
}

void Compute(const Scan& scan, const Job& job) {
  if (scan.lists_ones) return ListOnes(scan.span, job);
  if (scan.combine == Opcode::kMaximum) return ScanTiles<math::Maximum, int64_t>(scan, job);
  Visit(job.stage.program.result_dtype(), [&]<class T>(T) {
    if constexpr (kSame<T, int64_t> || NativeFloat<T> || ComplexFloat<T>) {
      (scan.combine == Opcode::kAdd ? ScanTiles<math::Add, T> : ScanTiles<math::Multiply, T>)(scan,
                                                                                              job);
    }
  });
}

}  // namespace tensord::cpu
