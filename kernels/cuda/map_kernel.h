// The device code of maps, scatters, concatenations and checks, and of the inputs that all kernels
// read.
//
// A source is anything that, called with (Lanes<k>, first, valid), gives a Pack of the `valid`
// elements from `first` on. Its other lanes repeat the first, so that they too are safe to compute
// with. Inputs are sources, and so is a generated program over them.
//
// The host includes this header for its constants and argument types.
#pragma once

#include "kernels/core/scalar_math.h"

namespace tensord::cuda {

inline constexpr unsigned kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;

struct Axis {
  int64_t extent;
  int64_t stride;
  // For n < 2^31, n / extent is (the high half of n * multiplier, plus n) >> shift.
  uint32_t multiplier;
  uint32_t shift;
};

// How a thread gets the adjacent elements that it computes.
enum class Access {
  kVector,   // They are adjacent and aligned in memory too: one load.
  kShifted,  // They are adjacent, and lie within two aligned packs: two loads.
  kSplat,    // They are all the same element.
  kGather,   // One load each.
};

#ifdef __CUDACC_RTC__

template <int kCount>
struct Lanes {};

template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes < 16 ? sizeof(T) * kLanes : 16) Pack {
  T lane[kLanes];
};

template <int kLanes, class Function>
inline auto Fill(Function function) {
  Pack<decltype(function(0)), kLanes> pack;
#pragma unroll
  for (int k = 0; k < kLanes; ++k) pack.lane[k] = function(k);
  return pack;
}

template <int kLanes, class T>
inline Pack<T, kLanes> Splat(T value) {
  return Fill<kLanes>([&](int) { return value; });
}

template <class Program, int kLanes, class... Ts>
inline auto Compute(Program program, const Pack<Ts, kLanes>... packs) {
  return Fill<kLanes>([&](int k) { return program(packs.lane[k]...); });
}

inline uint32_t Quotient(uint32_t n, const Axis& axis) {
  return (__umulhi(n, axis.multiplier) + n) >> axis.shift;
}
inline uint64_t Quotient(uint64_t n, const Axis& axis) { return n / axis.extent; }

// Takes the innermost coordinate off `position`.
template <class Index>
inline Index Peel(Index& position, const Axis& axis) {
  const Index whole = position;
  position = Quotient(whole, axis);
  return whole - position * Index(axis.extent);
}

// A layout. `Offset` is a signed integer that holds its offsets from the first element.
template <class Offset, int kRank, Access kAccess>
struct Walk {
  Axis axes[kRank];

  template <class Index>
  Offset At(Index position) const {
    Offset offset = 0;
#pragma unroll
    for (int axis = kRank - 1; axis > 0; --axis) {
      offset += Offset(Peel(position, axes[axis])) * Offset(axes[axis].stride);
    }
    return offset + Offset(position) * Offset(axes[0].stride);
  }

  // `read` turns an offset into a lane.
  template <int kLanes, class Index, class Read>
  auto Each(Index first, int valid, Read read) const {
    const Offset start = At(first);
    if constexpr (kAccess == Access::kSplat) return Splat<kLanes>(read(start));
    return Fill<kLanes>([&](int k) {
      if (k >= valid) k = 0;
      return read(kAccess == Access::kGather ? At(first + k) : start + k);
    });
  }
};

template <class T>
struct Immediate {
  T value;

  template <int kLanes, class Index>
  auto operator()(Lanes<kLanes>, Index /*first*/, int /*valid*/) const {
    return Splat<kLanes>(value);
  }
};

template <class T>
inline T Where(bool condition, T a, T b) {
  return condition ? a : b;
}

// Both loads stay within 16-byte words that hold a wanted element, and so within the allocation.
template <int kLanes, class T>
inline Pack<T, kLanes> LoadShifted(const T* first) {
  const int shift = uint64_t(first) / sizeof(T) % kLanes;
  const auto* const packs = reinterpret_cast<const Pack<T, kLanes>*>(first - shift);
  const Pack<T, kLanes> low = packs[0], high = packs[shift > 0];
  auto both =
      Fill<2 * kLanes>([&](int k) { return Where(k < kLanes, low, high).lane[k % kLanes]; });
  // By one bit of the shift at a time, since registers cannot be indexed.
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) {
    both = Fill<2 * kLanes>([&](int k) {
      return Where((shift & step) != 0, both.lane[(k + step) % (2 * kLanes)], both.lane[k]);
    });
  }
  return Fill<kLanes>([&](int k) { return both.lane[k]; });
}

template <class T, class Offset, int kRank, Access kAccess>
struct Strided {
  const T* data;
  Walk<Offset, kRank, kAccess> walk;

  template <int kLanes, class Index>
  Pack<T, kLanes> operator()(Lanes<kLanes>, Index first, int valid) const {
    // With more than one axis, rows hold whole packs, so that there is no short one.
    if (kAccess == Access::kVector && (kRank > 1 || valid == kLanes)) {
      return *reinterpret_cast<const Pack<T, kLanes>*>(data + walk.At(first));
    }
    if constexpr (kAccess == Access::kShifted && sizeof(T) * kLanes <= 16) {
      if (valid == kLanes) return LoadShifted<kLanes>(data + first);
    }
    return walk.template Each<kLanes>(first, valid, [&](Offset offset) { return data[offset]; });
  }
};

// Gives addresses, for a gather to add its offsets to.
template <class T, class Offset, int kRank, Access kAccess>
struct Table {
  const T* data;
  Walk<Offset, kRank, kAccess> walk;

  template <int kLanes, class Index>
  auto operator()(Lanes<kLanes>, Index first, int valid) const {
    return walk.template Each<kLanes>(first, valid, [&](Offset offset) { return data + offset; });
  }
};

template <class T>
inline T Gather(const T* table, int64_t offset) {
  return table[offset];
}

// From a table of one element, which came as an argument.
template <class T>
inline T Gather(T only, int64_t /*offset*/) {
  return only;
}

template <class T, class Offset, int kRank, Access kAccess>
struct Positions {
  int64_t start;
  Walk<Offset, kRank, kAccess> walk;

  template <int kLanes, class Index>
  auto operator()(Lanes<kLanes>, Index first, int valid) const {
    return walk.template Each<kLanes>(first, valid,
                                      [&](Offset offset) { return T(start + offset); });
  }
};

template <class Fn, class T, class... Rest>
__noinline__ auto ApplyOutOfLine(T x, Rest... rest) {
  return math::Apply<Fn>(x, rest...);
}

template <class T, int kLanes>
inline void Store(T* out, const Pack<T, kLanes>& pack, int valid, bool aligned) {
  if (aligned && valid == kLanes) {
    *reinterpret_cast<Pack<T, kLanes>*>(out) = pack;
    return;
  }
#pragma unroll
  for (int k = 0; k < kLanes; ++k) {
    if (k < valid) out[k] = pack.lane[k];
  }
}

// Calls `body(first, valid)` if there is a pack for this thread.
template <int kLanes, class Index, class Body>
inline void WithOwnPack(Index count, Body body, uint32_t first_block = 0) {
  const Index first = (Index(blockIdx.x - first_block) * kBlockThreads + threadIdx.x) * kLanes;
  if (first < count) body(first, count - first < kLanes ? int(count - first) : kLanes);
}

// A thread loads before it stores, so `out` may be one of the inputs.
template <int kLanes, class T, class Index, class Source>
inline void RunMap(T* out, Index count, Source source) {
  WithOwnPack<kLanes>(count, [&](Index first, int valid) {
    Store(out + first, source(Lanes<kLanes>(), first, valid), valid, /*aligned=*/true);
  });
}

template <int kLanes, class T, class Index, class Source, class Places, class Offsets>
inline void RunScatter(T* out, Index count, Source source, const Places& places,
                       const Offsets& offsets) {
  WithOwnPack<kLanes>(count, [&](Index first, int valid) {
    const auto values = source(Lanes<kLanes>(), first, valid);
    const auto place = places(Lanes<kLanes>(), first, valid);
    const auto offset = offsets(Lanes<kLanes>(), first, valid);
#pragma unroll
    for (int k = 0; k < kLanes; ++k) {
      if (k < valid && offset.lane[k] >= 0) out[place.lane[k] + offset.lane[k]] = values.lane[k];
    }
  });
}

// One part of a concatenation, which has the blocks from `first_block` up to the next part's.
template <class T, int kRank, Access kAccess>
struct Part {
  Strided<T, int64_t, kRank, kAccess> values;
  Positions<int64_t, int64_t, kRank, kAccess> places;
  int64_t count;
  int64_t first_block;
  // Stands for all values if they have no address, since they were one element on the host.
  T only;
};

// The count is a power of two. Spare parts come last, and start beyond the last block.
template <class Part, int kCount>
struct Parts {
  Part parts[kCount];
};

template <int kLanes, class Index, class T, int kRank, Access kAccess, int kCount>
inline void RunConcatenate(T* out, const Parts<Part<T, kRank, kAccess>, kCount>& all) {
  int own = 0;
#pragma unroll
  for (int step = kCount / 2; step > 0; step /= 2) {
    if (all.parts[own + step].first_block <= blockIdx.x) own += step;
  }
  const Part<T, kRank, kAccess> part = all.parts[own];
  const auto copy = [&](Index first, int valid) {
    const auto values = part.values.data != nullptr ? part.values(Lanes<kLanes>(), first, valid)
                                                    : Splat<kLanes>(part.only);
    const auto places = part.places(Lanes<kLanes>(), first, valid);
    if constexpr (kAccess == Access::kVector) {
      Store(out + places.lane[0], values, valid, /*aligned=*/true);
    } else {
#pragma unroll
      for (int k = 0; k < kLanes; ++k) {
        if (k < valid) out[places.lane[k]] = values.lane[k];
      }
    }
  };
  WithOwnPack<kLanes>(Index(part.count), copy, uint32_t(part.first_block));
}

// Only a thread that finds a fault touches the status.
template <int kLanes, class Index, class Source>
inline void RunCheck(uint64_t* status, uint64_t limit, Index count, Source source) {
  WithOwnPack<kLanes>(count, [&](Index first, int valid) {
    const auto pack = source(Lanes<kLanes>(), first, valid);
#pragma unroll
    for (int k = 0; k < kLanes; ++k) {
      if (uint64_t(pack.lane[k]) > limit) atomicMax(status, uint64_t(pack.lane[k]));
    }
  });
}

#endif

}  // namespace tensord::cuda
