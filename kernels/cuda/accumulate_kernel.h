// The device code of accumulating scatter. Each thread has one element.
#pragma once

#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {

#ifdef __CUDACC_RTC__

// For integers of 32 and 64 bits. A wrapping sum is the same without their signs.
template <class Fn, class T>
inline void CombineAtomically(T* total, T value) {
  if constexpr (kSame<Fn, math::Add>) {
    atomicAdd(reinterpret_cast<BitsOf<T>*>(total), BitsOf<T>(value));
  } else if constexpr (kSame<Fn, math::Maximum>) {
    atomicMax(total, value);
  } else {
    static_assert(kSame<Fn, math::Minimum>);
    atomicMin(total, value);
  }
}

// The elements are matrices of `rows` and `columns`, and there is a place and an offset for each
// row. If equal offsets are grouped, the threads of a group's first row walk down its columns, and
// the others have nothing to do.
template <class Fn, bool kGrouped, class T, class Index, class Source, class Places, class Offsets>
inline void RunAccumulate(T* out, Index count, const Axis& rows, const Axis& columns, Source source,
                          const Places& places, const Offsets& offsets) {
  const auto at = [](const auto& input, Index index) {
    return input(Lanes<1>(), index, 1).lane[0];
  };
  WithOwnPack<1>(count, [&](Index element, int /*valid*/) {
    Index row = element;
    const Index column = Peel(row, columns);
    const int64_t offset = at(offsets, row);
    T* const place = out + at(places, row) + offset + column;
    if constexpr (kGrouped) {
      Index matrix = row;
      const Index before = Peel(matrix, rows);
      if (before > 0 && at(offsets, row - 1) == offset) return;
      const Index end = row - before + Index(rows.extent);
      T total = *place;
      do {
        total = Fn::Of(total, at(source, element));
        element += Index(columns.extent);
      } while (++row < end && at(offsets, row) == offset);
      *place = total;
    } else {
      CombineAtomically<Fn>(place, at(source, element));
    }
  });
}

#endif

}  // namespace tensord::cuda
