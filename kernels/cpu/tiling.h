// How reductions and scans share out a span among threads.
#pragma once

#include "kernels/cpu/folder.h"
#include "kernels/cpu/launch.h"

namespace tensord::cpu {

inline constexpr int64_t kWidestTile = 4096;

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
void ForEachTile(const Span& span, const Launch& launch, const Body& body) {
  const int64_t chunks = span.chunks();
  const int64_t width = std::min(span.inner, kWidestTile);
  const int64_t across = DivideRoundingUp(span.inner, width);
  const bool banded = chunks == 1 && span.inner < kWide;
  const int64_t rows = banded ? std::max<int64_t>(kBand / (span.length * width), 1) : 1;
  const int64_t work = rows * span.chunk * width * launch.stage.program.register_count();
  launch.InParallel(DivideRoundingUp(span.outer, rows) * chunks * across, work,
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

}  // namespace tensord::cpu
