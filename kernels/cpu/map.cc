// Maps, scatters and checks.
#include <array>
#include <atomic>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// Ranges start at multiples of this, so that only the last has a short block.
constexpr int64_t kBatch = 1024;

template <class Body>
void ForEachRange(const Launch& launch, const Body& body) {
  const MapProgram& program = launch.stage.program;
  if (program.count <= kBatch) return body(0, program.count);
  launch.InParallel(DivideRoundingUp(program.count, kBatch), kBatch * program.register_count(),
                    [&](int64_t first, int64_t count) {
                      body(first * kBatch,
                           std::min(count * kBatch, program.count - first * kBatch));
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
void TakeRows(const Launch& launch, bool may_stream) {
  const MapProgram& program = launch.stage.program;
  constexpr int64_t kBytesAhead = 4096;
  const MapInput& table = program.inputs[program.instructions[0].operands[0]];
  const MapInput& offsets = program.inputs[program.instructions[0].operands[1]];
  const int64_t length = table.layout.shape.back();
  const auto size = static_cast<int64_t>(SizeOf(table.dtype));
  const int64_t bytes = length * size;
  const bool streams = may_stream && bytes % kCacheLine == 0;
  launch.InParallel(program.count / length, length + 16, [&](int64_t first, int64_t count) {
    auto* const rows = reinterpret_cast<const std::byte**>(Scratch(count * sizeof(void*)));
    Walker starts(table, first * length);
    Walker moves(offsets, first * length);
    for (int64_t i = 0; i < count; ++i, moves.Advance(length)) {
      const auto* move = reinterpret_cast<const int64_t*>(launch.buffers[offsets.index]);
      rows[i] =
          starts.Borrow(launch.buffers[table.index], length) + move[moves.Repeated(length)] * size;
    }
    // In the cache, the processor keeps up with a long row by itself.
    const int64_t ahead = std::clamp<int64_t>(kBytesAhead / bytes, 1, 16);
    const int64_t fetched = std::min(bytes, may_stream ? kBytesAhead : 2 * kCacheLine);
    for (int64_t i = 0; i < count; ++i) {
      if (i + ahead < count) Prefetch(rows[i + ahead], fetched);
      launch.Write((first + i) * bytes, rows[i], bytes, streams);
    }
  });
}

void ScatterElements(const Interpreter& interpreter, const Launch& launch) {
  const size_t size = SizeOf(launch.stage.program.result_dtype());
  const MapInput& places = launch.stage.operands[0];
  const MapInput* offsets = launch.stage.operands.size() > 1 ? &launch.stage.operands[1] : nullptr;
  ForEachRange(launch, [&](int64_t begin, int64_t total) {
    if (offsets == nullptr && places.layout.IsContiguous()) {
      return interpreter.Run(launch.buffers, begin, total,
                             launch.output + (places.layout.offset + begin) * size);
    }
    Walker writer(places, begin);
    std::byte* const room = Scratch(kBatch * size);
    std::array<int64_t, kBatch> moved;
    for (int64_t at = begin; at < begin + total; at += kBatch) {
      const int64_t count = std::min(kBatch, begin + total - at);
      if (offsets != nullptr) {
        Walker(*offsets, at)
            .Read(offsets->in_memory() ? launch.buffers[offsets->index] : nullptr,
                  reinterpret_cast<std::byte*>(moved.data()), count);
      }
      writer.Write(launch.output, offsets != nullptr ? moved.data() : nullptr,
                   interpreter.Elements(launch.buffers, at, count, room), size, count);
    }
  });
}

void CheckElements(const Interpreter& interpreter, uint64_t limit, const Launch& launch) {
  const Folds& folds = launch.kernels.loops.FoldsFor(Opcode::kMaximum, DType::kUint64);
  ForEachRange(launch, [&](int64_t begin, int64_t total) {
    std::byte* const room = Scratch(kBatch * sizeof(uint64_t));
    for (int64_t at = begin; at < begin + total; at += kBatch) {
      const int64_t count = std::min(kBatch, begin + total - at);
      uint64_t largest = 0;
      folds.rows(&largest, interpreter.Elements(launch.buffers, at, count, room), room, 1, count,
                 1);
      if (largest <= limit) continue;
      const std::atomic_ref status(*launch.addresses.status);
      for (uint64_t seen = 0; seen < largest && !status.compare_exchange_weak(seen, largest);) {
      }
    }
  });
}

}  // namespace

Prepared Prepare(const Map& /*map*/, const Kernel& kernel, const Processor& processor) {
  const MapProgram& program = kernel.stages[0].program;
  const bool streams = IsWorthStreaming(kernel);
  if (IsTransposition(program)) return PrepareTransposition(kernel);
  if (TakesRows(program)) return {[streams](const Launch& launch) { TakeRows(launch, streams); }};
  return {[interpreter = Interpreter(program, processor.kernels, streams),
           size = SizeOf(program.result_dtype())](const Launch& launch) {
    ForEachRange(launch, [&](int64_t begin, int64_t count) {
      interpreter.Run(launch.buffers, begin, count, launch.output + begin * size);
    });
  }};
}

Prepared Prepare(const Scatter& /*scatter*/, const Kernel& kernel, const Processor& processor) {
  return {
      std::bind_front(ScatterElements, Interpreter(kernel.stages[0].program, processor.kernels))};
}

Prepared Prepare(const Check& check, const Kernel& kernel, const Processor& processor) {
  return {std::bind_front(CheckElements, Interpreter(kernel.stages[0].program, processor.kernels),
                          check.limit)};
}

}  // namespace tensord::cpu
