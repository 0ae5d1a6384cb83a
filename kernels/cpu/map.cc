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

// Whether it is a gather of whole rows, each with one offset.
bool TakesRows(const MapProgram& program) {
  if (program.instructions.size() != 1 || program.instructions[0].opcode != Opcode::kGather) {
    return false;
  }
  const Layout& table = program.inputs[program.instructions[0].operands[0]].layout;
  const MapInput& offsets = program.inputs[program.instructions[0].operands[1]];
  return offsets.in_memory() && offsets.layout.strides.back() == 0 && table.strides.back() == 1 &&
         table.shape.back() == offsets.layout.shape.back() && table.shape.back() >= 8 &&
         table.shape.back() <= kLongestRow;
}

// Rows come in any order, so the processor cannot tell by itself which to fetch.
void TakeRows(const MapProgram& program, const Job& job) {
  constexpr int64_t kBytesAhead = 4096;
  const MapInput& table = program.inputs[program.instructions[0].operands[0]];
  const MapInput& offsets = program.inputs[program.instructions[0].operands[1]];
  const int64_t length = table.layout.shape.back();
  const auto size = static_cast<int64_t>(SizeOf(table.dtype));
  const int64_t bytes = length * size;
  const bool streams = job.IsWorthStreaming() && bytes % kCacheLine == 0;
  job.InParallel(program.count / length, length + 16, [&](int64_t first, int64_t count) {
    auto* const rows = reinterpret_cast<const std::byte**>(Scratch(count * sizeof(void*)));
    Walker starts(table, first * length);
    Walker moves(offsets, first * length);
    for (int64_t i = 0; i < count; ++i, moves.Advance(length)) {
      const auto* move = reinterpret_cast<const int64_t*>(job.buffers[offsets.index]);
      rows[i] =
          starts.Borrow(job.buffers[table.index], length) + move[moves.Repeated(length)] * size;
    }
    const int64_t ahead = std::clamp<int64_t>(kBytesAhead / bytes, 1, 16);
    for (int64_t i = 0; i < count; ++i) {
      if (i + ahead < count) Prefetch(rows[i + ahead], std::min(bytes, kBytesAhead));
      job.Write((first + i) * bytes, rows[i], bytes, streams);
    }
  });
}

}  // namespace

void Compute(const Map& /*map*/, const Job& job) {
  const MapProgram& program = job.stage.program;
  const size_t size = SizeOf(program.result_dtype());
  if (IsTransposition(program)) return Transpose(job);
  if (TakesRows(program)) return TakeRows(program, job);
  const Interpreter interpreter(program, job.kernels, job.IsWorthStreaming());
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
