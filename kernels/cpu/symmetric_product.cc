#include "kernels/cpu/symmetric_product.h"

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/symmetric_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Column j, which adds to y below the diagonal, and whose mirror image adds to y[j].
template <class T>
struct Column {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;

  const T* a;
  int64_t j;
  Vector factor;
  Vector sums;

  HWY_INLINE Column(const T* matrix, int64_t stride, int64_t j, const T* x)
      : a(matrix + j * stride), j(j), factor(hn::Set(Tag(), x[j])), sums(hn::Zero(Tag())) {}

  HWY_INLINE Vector Add(int64_t i, Vector x, Vector y) {
    const Vector elements = hn::LoadU(Tag(), a + i);
    sums = hn::MulAdd(elements, x, sums);
    return hn::MulAdd(elements, factor, y);
  }

  // Takes the rows from the diagonal up to `end`, which the vectors have left.
  HWY_INLINE void Finish(int64_t end, const T* x, T* y) const {
    T sum = hn::GetLane(hn::SumOfLanes(Tag(), sums)) + a[j] * x[j];
    for (int64_t i = j + 1; i < end; ++i) {
      y[i] += a[i] * x[j];
      sum += a[i] * x[i];
    }
    y[j] += sum;
  }
};

template <class T>
void AddProduct(const T* a, int64_t rows, int64_t columns, int64_t stride, const T* x, T* y) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  const auto add = [&](int64_t first, auto... column) HWY_ATTR {
    first += (rows - first) % kLanes;
    for (int64_t i = first; i < rows; i += kLanes) {
      const auto factors = hn::LoadU(tag, x + i);
      auto sums = hn::LoadU(tag, y + i);
      ((sums = column.Add(i, factors, sums)), ...);
      hn::StoreU(sums, tag, y + i);
    }
    (column.Finish(first, x, y), ...);
  };
  const auto at = [&](int64_t j) HWY_ATTR { return Column<T>(a, stride, j, x); };
  int64_t j = 0;
  for (; j + 4 <= columns; j += 4) add(j + 4, at(j), at(j + 1), at(j + 2), at(j + 3));
  for (; j < columns; ++j) add(j + 1, at(j));
}

}  // namespace

void OfFloats(const float* a, int64_t rows, int64_t columns, int64_t stride, const float* x,
              float* y) {
  AddProduct(a, rows, columns, stride, x, y);
}

void OfDoubles(const double* a, int64_t rows, int64_t columns, int64_t stride, const double* x,
               double* y) {
  AddProduct(a, rows, columns, stride, x, y);
}

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(OfFloats);
HWY_EXPORT(OfDoubles);

void AddSymmetricProduct(const float* a, int64_t rows, int64_t columns, int64_t stride,
                         const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(OfFloats)(a, rows, columns, stride, x, y);
}

void AddSymmetricProduct(const double* a, int64_t rows, int64_t columns, int64_t stride,
                         const double* x, double* y) {
  HWY_DYNAMIC_DISPATCH(OfDoubles)(a, rows, columns, stride, x, y);
}

}  // namespace tensord::cpu
#endif
