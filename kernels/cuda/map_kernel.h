// The device code of a map. A generated kernel passes Map its inputs and its program as a lambda.
//
// The host includes this header for Axis and Access alone.
#pragma once

#include "kernels/core/scalar_math.h"

namespace tensord::cuda {

inline constexpr unsigned kBlockThreads = 256;

struct Axis {
  int64_t extent;
  int64_t stride;
  // For n < 2^31, n / extent is (the high half of n * multiplier, plus n) >> shift.
  uint32_t multiplier;
  uint32_t shift;
};

// How a thread gets the adjacent elements that it computes.
enum class Access {
  kVector,  // They are adjacent and aligned in memory too: one load.
  kSplat,   // They are all the same element.
  kGather,  // One load each.
};

#ifdef __CUDACC_RTC__

template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes) Pack {
  T lane[kLanes];
};

template <class T, int kLanes>
inline Pack<T, kLanes> Splat(T value) {
  Pack<T, kLanes> pack;
#pragma unroll
  for (int k = 0; k < kLanes; ++k) pack.lane[k] = value;
  return pack;
}

inline uint32_t Quotient(uint32_t n, const Axis& axis) {
  return (__umulhi(n, axis.multiplier) + n) >> axis.shift;
}
inline uint64_t Quotient(uint64_t n, const Axis& axis) { return n / axis.extent; }

// Each kind of input has a Load of `valid` elements from `first` on. Other lanes are zero.
template <class T>
struct Immediate {
  T value;

  template <int kLanes, class Index>
  Pack<T, kLanes> Load(Index /*first*/, int /*valid*/) const {
    return Splat<T, kLanes>(value);
  }
};

template <class T, int kRank, Access kAccess>
struct Strided {
  const T* data;
  Axis axes[kRank];

  template <class Index>
  const T* At(Index position) const {
    Index offset = 0;
#pragma unroll
    for (int axis = kRank - 1; axis > 0; --axis) {
      const Index outer = Quotient(position, axes[axis]);
      offset += (position - outer * Index(axes[axis].extent)) * Index(axes[axis].stride);
      position = outer;
    }
    return data + (offset + position * Index(axes[0].stride));
  }

  template <int kLanes, class Index>
  Pack<T, kLanes> Load(Index first, int valid) const {
    if constexpr (kAccess == Access::kSplat) return Splat<T, kLanes>(*At(first));
    // With more than one axis, rows hold whole packs, so that there is no short one.
    if (kAccess == Access::kVector && (kRank > 1 || valid == kLanes)) {
      return *reinterpret_cast<const Pack<T, kLanes>*>(At(first));
    }
    Pack<T, kLanes> pack{};
#pragma unroll
    for (int k = 0; k < kLanes; ++k) {
      if (k < valid) pack.lane[k] = *At(first + k);
    }
    return pack;
  }
};

template <class Fn, class T, class... Rest>
__noinline__ T ApplyOutOfLine(T x, Rest... rest) {
  return math::Apply<Fn>(x, rest...);
}

template <class Out, int kLanes, class Program, class... Packs>
inline Pack<Out, kLanes> Compute(Program program, const Packs... packs) {
  Pack<Out, kLanes> result;
#pragma unroll
  for (int k = 0; k < kLanes; ++k) result.lane[k] = program(packs.lane[k]...);
  return result;
}

// Each thread computes one pack. It loads before it stores, so `out` may be one of the inputs.
template <int kLanes, class Index, class Out, class Program, class... Inputs>
inline void Map(Out* out, Index count, Program program, const Inputs&... inputs) {
  const Index first = (Index(blockIdx.x) * kBlockThreads + threadIdx.x) * kLanes;
  if (first >= count) return;
  const int valid = count - first < kLanes ? int(count - first) : kLanes;
  const Pack<Out, kLanes> result =
      Compute<Out, kLanes>(program, inputs.template Load<kLanes>(first, valid)...);
  if (valid == kLanes) {
    *reinterpret_cast<Pack<Out, kLanes>*>(out + first) = result;
    return;
  }
#pragma unroll
  for (int k = 0; k < kLanes; ++k) {
    if (k < valid) out[first + k] = result.lane[k];
  }
}

#endif

}  // namespace tensord::cuda
