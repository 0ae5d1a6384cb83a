// Copies the parts of a concatenation.
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// The parts lie side by side, and fill rows that are short.
struct ShortRows {
  static std::optional<ShortRows> In(const std::vector<MapInput>& pairs) {
    constexpr int64_t kLongestBytes = 256;
    const Layout& first = pairs[1].layout;
    ShortRows all{first.shape[0], first.strides[0], static_cast<int64_t>(SizeOf(pairs[0].dtype))};
    int64_t filled = 0;
    for (size_t i = 1; i < pairs.size(); i += 2) {
      const auto& [shape, strides, offset] = pairs[i].layout;
      const bool has_runs = shape.size() == 1 || (shape.size() == 2 && strides[1] == 1);
      if (!has_runs || shape[0] != all.count || strides[0] != all.length || offset != filled) {
        return std::nullopt;
      }
      filled += ElementCount(shape) / all.count;
    }
    const bool fits = filled == all.length && all.length * all.size <= kLongestBytes;
    return fits ? std::optional(all) : std::nullopt;
  }

  int64_t count;
  int64_t length;
  int64_t size;
};

// Puts runs of `bytes` that follow each other `step` bytes apart.
void Spread(const std::byte* in, int64_t bytes, std::byte* out, int64_t step, int64_t count) {
  const auto copy = [=](auto size) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * step, in + i * size, size);
  };
  if (bytes > 16 || (bytes & (bytes - 1)) != 0) return copy(bytes);
  VisitSize(bytes, [&]<class T>(T) { copy(std::integral_constant<int64_t, sizeof(T)>()); });
}

// A band of the result is put together in the cache, so that memory is written once and in order.
void Interleave(const ShortRows& rows, const Launch& launch) {
  constexpr int64_t kBandBytes = 8 << 10;
  const std::vector<MapInput>& pairs = launch.stage.operands;
  const int64_t step = rows.length * rows.size;
  const int64_t band = DivideRoundingUp(kBandBytes / step, kCacheLine) * kCacheLine;
  const bool streams = rows.count * step >= static_cast<int64_t>(kBeyondTheCache);
  const auto join = [&](int64_t first, int64_t count) {
    std::byte* const room = Scratch(2 * band * step);
    const bool is_staged = streams && count == band;
    std::byte* const out = is_staged ? room + band * step : launch.output + first * step;
    for (size_t i = 0; i < pairs.size(); i += 2) {
      const Layout& places = pairs[i + 1].layout;
      const int64_t width = places.shape.size() == 1 ? 1 : places.shape[1];
      const std::byte* const data = launch.buffers[pairs[i].index];
      Walker part(pairs[i], first * width);
      const std::byte* in = part.Borrow(data, count * width);
      if (in == nullptr) part.Read(data, room, count * width, &launch.kernels.loops);
      Spread(in != nullptr ? in : room, width * rows.size, out + places.offset * rows.size, step,
             count);
    }
    if (is_staged) launch.Write(first * step, out, band * step, streams);
  };
  launch.InParallel(DivideRoundingUp(rows.count, band), band * rows.length,
                    [&](int64_t first, int64_t count) {
                      for (int64_t i = first; i < first + count; ++i)
                        join(i * band, std::min(band, rows.count - i * band));
                    });
}

}  // namespace

Prepared Prepare(const Concatenate& /*concatenate*/, const Kernel& kernel,
                 const Processor& processor) {
  const std::vector<MapInput>& pairs = kernel.stages[0].operands;
  if (const auto rows = ShortRows::In(pairs)) return {std::bind_front(Interleave, *rows)};

  // A scatter of each part in turn.
  const auto parts = std::make_shared<std::vector<Kernel>>(pairs.size() / 2);
  std::vector<Prepared> scatters;
  for (size_t i = 0; i < parts->size(); ++i) {
    const MapInput& part = pairs[2 * i];
    (*parts)[i].stages = {
        {Scatter(), {{part}, {}, ElementCount(part.layout.shape)}, {pairs[2 * i + 1]}}};
    scatters.push_back(Prepare(Scatter(), (*parts)[i], processor));
  }
  return {[parts, scatters = std::move(scatters)](const Launch& all) {
    for (size_t i = 0; i < scatters.size() && !all.stop.stop_requested(); ++i) {
      scatters[i].run({(*parts)[i].stages[0], all.buffers, all.output, all.addresses, all.kernels,
                       all.team, all.stop});
    }
  }};
}

}  // namespace tensord::cpu
