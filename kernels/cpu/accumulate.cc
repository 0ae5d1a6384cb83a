// Accumulating scatter. Threads share out the matrices and the columns, and never the rows of one
// matrix, so each place gets its elements in their order.
#include <array>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// The rows, and the elements, that are computed at once.
constexpr int64_t kMostRows = 1024;
constexpr int64_t kMostElements = 4096;

// Some rows of `width` elements, and where each goes.
struct Rows {
  const std::byte* values;
  const int64_t* places;
  const int64_t* offsets;
  int64_t count;
  int64_t width;
};

using Combiner = void (*)(std::byte* out, const Rows& rows);

// Rows of one element. A group is read before any of it is written, so that the reads need not wait
// to learn where the writes go.
template <class Fn, int64_t kGroup, class T>
inline void CombineGroup(T* totals, const Rows& rows, int64_t first) {
  std::array<T*, kGroup> targets;
  std::array<T, kGroup> values;
  for (int64_t k = 0; k < kGroup; ++k) {
    targets[k] = totals + rows.places[first + k] + rows.offsets[first + k];
    values[k] = reinterpret_cast<const T*>(rows.values)[first + k];
  }
  for (int64_t k = 0; k < kGroup; ++k) *targets[k] = Fn::Of(*targets[k], values[k]);
}

template <class Fn, class T>
void CombineElements(std::byte* out, Rows rows) {
  constexpr int64_t kGroup = 8;
  constexpr int64_t kBytesAhead = 2048;
  T* const totals = reinterpret_cast<T*>(out);
  int64_t i = 0;
  for (; i + kGroup <= rows.count; i += kGroup) {
    Prefetch(reinterpret_cast<const std::byte*>(rows.offsets + i) + kBytesAhead, 1);
    Prefetch(rows.values + i * sizeof(T) + kBytesAhead, 1);
    CombineGroup<Fn, kGroup>(totals, rows, i);
  }
  for (; i < rows.count; ++i) CombineGroup<Fn, 1>(totals, rows, i);
}

template <class Fn, class T>
void Combine(std::byte* out, const Rows& rows) {
  const auto [bytes, places, offsets, count, width] = rows;
  if (width == 1) return CombineElements<Fn, T>(out, rows);
  const T* values = reinterpret_cast<const T*>(bytes);
  T* const totals = reinterpret_cast<T*>(out);
  // Rows come in any order, so the processor cannot tell by itself which to fetch.
  constexpr int64_t kRowsAhead = 4;
  const int64_t fetched = std::min<int64_t>(width * sizeof(T), 8 * kCacheLine);
  for (int64_t i = 0; i < count; ++i, values += width) {
    if (const int64_t next = i + kRowsAhead; next < count) {
      Prefetch(out + (places[next] + offsets[next]) * sizeof(T), fetched);
    }
    T* const row = totals + places[i] + offsets[i];
    for (int64_t column = 0; column < width; ++column) {
      row[column] = Fn::Of(row[column], values[column]);
    }
  }
}

template <class Fn>
Combiner CombinerFor(DType dtype) {
  return Visit(dtype, []<class T>(T) -> Combiner {
    if constexpr (math::Defines<Fn, T, T>) return Combine<Fn, T>;
    return nullptr;
  });
}

Combiner CombinerFor(Opcode combine, DType dtype) {
  if (combine == Opcode::kAdd) return CombinerFor<math::Add>(dtype);
  if (combine == Opcode::kMultiply) return CombinerFor<math::Multiply>(dtype);
  if (combine == Opcode::kMaximum) return CombinerFor<math::Maximum>(dtype);
  return CombinerFor<math::Minimum>(dtype);
}

// Gives an operand's int64 elements, a batch at a time.
class Reader {
 public:
  Reader(const MapInput& input, const Launch& launch, int64_t position)
      : data_(input.in_memory() ? launch.buffers[input.index] : nullptr),
        walker_(input, position) {}

  const int64_t* Next(int64_t count) {
    if (const std::byte* there = data_ != nullptr ? walker_.Borrow(data_, count) : nullptr) {
      return reinterpret_cast<const int64_t*>(there);
    }
    walker_.Read(data_, reinterpret_cast<std::byte*>(room_.data()), count);
    return room_.data();
  }

 private:
  const std::byte* data_;
  Walker walker_;
  std::array<int64_t, kMostRows> room_;
};

class Accumulator {
 public:
  Accumulator(const Accumulate& accumulate, const MapProgram& program, const Processor& processor)
      : span_(accumulate.span),
        interpreter_(program, processor.kernels),
        combine_(CombinerFor(accumulate.combine, program.result_dtype())),
        size_(static_cast<int64_t>(SizeOf(program.result_dtype()))),
        width_(StripeWidth(span_, processor.threads)) {}

  void operator()(const Launch& launch) const {
    const int64_t stripes = DivideRoundingUp(span_.inner, width_);
    const int64_t work = span_.length * width_ * 4;
    launch.InParallel(span_.outer * stripes, work, [&](int64_t first, int64_t count) {
      if (stripes == 1) return Run(launch, first * span_.length, count * span_.length, 0);
      for (int64_t index = first; index < first + count; ++index) {
        Run(launch, index / stripes * span_.length, span_.length, index % stripes * width_);
      }
    });
  }

 private:
  // Rows are cut if they are too long for a batch, or if threads would be idle.
  static int64_t StripeWidth(const Span& span, int threads) {
    constexpr int64_t kNarrowest = 512;
    const int64_t stripes = std::min(DivideRoundingUp(threads, span.outer),
                                     std::max<int64_t>(span.inner / kNarrowest, 1));
    return std::min(DivideRoundingUp(span.inner, stripes), kMostElements);
  }

  // One stripe of `count` rows.
  void Run(const Launch& launch, int64_t first, int64_t count, int64_t column) const {
    const int64_t width = std::min(width_, span_.inner - column);
    const int64_t batch = width < span_.inner ? 1 : std::min(kMostElements / width, kMostRows);
    std::byte* const room = Scratch(kMostElements * size_);
    Reader places(launch.stage.operands[0], launch, first);
    Reader offsets(launch.stage.operands[1], launch, first);
    for (int64_t row = first; row < first + count && !launch.stop.stop_requested(); row += batch) {
      const int64_t rows = std::min(batch, first + count - row);
      const std::byte* values =
          interpreter_.Elements(launch.buffers, row * span_.inner + column, rows * width, room);
      combine_(launch.output + column * size_,
               {values, places.Next(rows), offsets.Next(rows), rows, width});
    }
  }

  Span span_;
  Interpreter interpreter_;
  Combiner combine_;
  int64_t size_;
  int64_t width_;
};

}  // namespace

Prepared Prepare(const Accumulate& accumulate, const Kernel& kernel, const Processor& processor) {
  return {Accumulator(accumulate, kernel.stages[0].program, processor)};
}

}  // namespace tensord::cpu
