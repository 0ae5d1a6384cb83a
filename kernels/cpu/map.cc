// Maps and scatters.
#include <array>
#include <optional>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// Ranges start at multiples of this, so that only the last has a short block.
constexpr int64_t kBatch = 1024;

template <class Body>
void ForEachRange(const Job& job, const Body& body) {
  const MapProgram& program = job.stage.program;
  job.InParallel(DivideRoundingUp(program.count, kBatch), kBatch * program.register_count(),
                 [&](int64_t first, int64_t count) {
                   body(first * kBatch, std::min(count * kBatch, program.count - first * kBatch));
                 });
}

// Copies a stack of column-major matrices a square at a time, which uses each cache line whole.
template <class T>
void Transpose(const Layout& layout, const Job& job) {
  constexpr int64_t kSide = std::max<int64_t>(64 / sizeof(T), 8);
  constexpr int64_t kWidth = 256;
  const int64_t rows = layout.shape.end()[-2];
  const int64_t columns = layout.shape.back();
  const int64_t stride = layout.strides.back();
  const int64_t across = DivideRoundingUp(columns, kWidth);
  const int64_t down = DivideRoundingUp(rows, kSide);
  const int64_t matrices = ElementCount(layout.shape) / (rows * columns);
  job.InParallel(matrices * across * down, kSide * kWidth, [&](int64_t first, int64_t count) {
    for (int64_t tile = first; tile < first + count; ++tile) {
      const int64_t row = tile % down * kSide;
      const int64_t column = tile / down % across * kWidth;
      const int64_t start = (tile / down / across * rows + row) * columns + column;
      const int64_t height = std::min(kSide, rows - row);
      const int64_t width = std::min(kWidth, columns - column);
      const T* in = reinterpret_cast<const T*>(job.buffers[0]) + layout.OffsetOf(start);
      std::array<std::array<T, kSide>, kWidth> held;
      for (int64_t j = 0; j < width; ++j) {
        if (height == kSide) std::memcpy(held[j].data(), in + j * stride, sizeof held[j]);
        if (height < kSide) std::copy_n(in + j * stride, height, held[j].data());
      }
      for (int64_t i = 0; i < height; ++i) {
        T* out = reinterpret_cast<T*>(job.output) + start + i * columns;
        for (int64_t j = 0; j < width; ++j) out[j] = held[j][i];
      }
    }
  });
}

bool IsTransposition(const MapProgram& program) {
  const Layout& layout = program.inputs[0].layout;
  return program.instructions.empty() && program.inputs[0].in_memory() && layout.shape.size() > 1 &&
         layout.strides.end()[-2] == 1 && std::abs(layout.strides.back()) >= 16 &&
         layout.shape.end()[-2] >= 16 && layout.shape.back() >= 16;
}

}  // namespace

void Compute(const Map& /*map*/, const Job& job) {
  const MapProgram& program = job.stage.program;
  const size_t size = SizeOf(program.result_dtype());
  if (IsTransposition(program)) {
    return VisitSize(size, [&]<class T>(T) { Transpose<T>(program.inputs[0].layout, job); });
  }
  const Interpreter interpreter(program, job.kernels);
  ForEachRange(job, [&](int64_t begin, int64_t count) {
    interpreter.Run(job.buffers, begin, count, job.output + begin * size);
  });
}

void Compute(const Scatter& /*scatter*/, const Job& job) {
  const Interpreter interpreter(job.stage.program, job.kernels);
  const size_t size = SizeOf(job.stage.program.result_dtype());
  const MapInput& places = job.stage.operands[0];
  const MapInput* offsets = job.stage.operands.size() > 1 ? &job.stage.operands[1] : nullptr;
  ForEachRange(job, [&](int64_t begin, int64_t total) {
    if (offsets == nullptr && places.layout.IsContiguous()) {
      return interpreter.Run(job.buffers, begin, total,
                             job.output + (places.layout.offset + begin) * size);
    }
    Walker writer(places, begin);
    std::byte* const room = Scratch(kBatch * size);
    std::array<int64_t, kBatch> moved;
    for (int64_t at = begin; at < begin + total; at += kBatch) {
      const int64_t count = std::min(kBatch, begin + total - at);
      if (offsets != nullptr) {
        Walker(*offsets, at)
            .Read(offsets->in_memory() ? job.buffers[offsets->index] : nullptr,
                  reinterpret_cast<std::byte*>(moved.data()), count);
      }
      writer.Write(job.output, offsets != nullptr ? moved.data() : nullptr,
                   interpreter.Elements(job.buffers, at, count, room), size, count);
    }
  });
}

}  // namespace tensord::cpu
