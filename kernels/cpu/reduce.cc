// Reductions that are kernels by themselves.
#include <memory>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/tiling.h"

namespace tensord::cpu {
namespace {

// Chunks of one length that follow each other are folded as rows, several at a time.
void ReduceRows(const Span& span, const Folder& folder, const Launch& launch) {
  const MapProgram& program = launch.stage.program;
  const size_t size = SizeOf(program.result_dtype());
  const int64_t chunks = span.chunks();
  const bool in_place = folder.reads_in_place();
  const int64_t most = std::max<int64_t>((in_place ? kBandInPlace : kBand) / span.chunk, 1);
  launch.InParallel(
      span.outer * chunks, span.chunk * (in_place ? 1 : program.register_count()),
      [&](int64_t first, int64_t left) {
        while (left > 0) {
          const int64_t chunk = first % chunks;
          const int64_t alike = span.length % span.chunk == 0 ? left : chunks - 1 - chunk;
          const int64_t rows = std::clamp<int64_t>(alike, 1, std::min(most, left));
          folder.Fold(launch.buffers, first / chunks * span.length + chunk * span.chunk, rows,
                      span.LengthOf(chunk), 1, launch.output + first * size,
                      Scratch(rows * span.chunk * size));
          first += rows;
          left -= rows;
        }
      });
}

// A mask is a whole buffer, broadcast.
bool IsMaskedOut(const Launch& launch) {
  const MapInput* mask = launch.stage.mask();
  if (mask == nullptr) return false;
  int64_t count = 1;
  for (size_t axis = 0; axis < mask->layout.shape.size(); ++axis) {
    count *= mask->layout.strides[axis] != 0 ? mask->layout.shape[axis] : 1;
  }
  return NoneIsTrue(launch.buffers[mask->index], count);
}

void ReduceChunks(const Span& span, const Folder& folder, const Launch& launch) {
  const size_t size = SizeOf(launch.stage.program.result_dtype());
  if (IsMaskedOut(launch)) {
    std::memset(launch.output, 0, span.outer * span.chunks() * span.inner * size);
    return;
  }
  if (span.inner == 1) return ReduceRows(span, folder, launch);
  ForEachTile(span, launch, [&](const Tile& tile) {
    std::byte* const out = launch.output + tile.total * size;
    if (span.inner >= kWide) {
      return folder.FoldLines(launch.buffers, tile.begin, tile.length, tile.width, out,
                              launch.stop);
    }
    folder.Fold(launch.buffers, tile.begin, tile.rows, tile.length, span.inner, out,
                Scratch(tile.rows * tile.length * span.inner * size));
  });
}

}  // namespace

Prepared Prepare(const Reduce& reduce, const Kernel& kernel, const Processor& processor) {
  return {[&reduce, folder = std::make_shared<const Folder>(kernel.stages[0], processor.kernels)](
              const Launch& launch) { ReduceChunks(reduce.span, *folder, launch); }};
}

}  // namespace tensord::cpu
