// The 15 element types, and how they promote.
#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "kernels/core/elements.h"

namespace tensord {

// In the order of the wire's DataType, and within a kind from narrow to wide.
enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

// The C++ type of each DType, in its order.
using ElementTypes =
    std::tuple<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
               Float16, BFloat16, float, double, Complex64, Complex128>;

inline constexpr size_t kDTypeCount = std::tuple_size_v<ElementTypes>;

inline constexpr std::array<DType, kDTypeCount> kAllDTypes = [] {
  std::array<DType, kDTypeCount> all{};
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
  return all;
}();

// Stands for WideRecord within a plan. No tensor has it, and it is not visited.
inline constexpr DType kWideRecord{kDTypeCount};

template <class T, size_t kIndex = 0>
constexpr DType DTypeOf() {
  if constexpr (kSame<T, WideRecord>) {
    return kWideRecord;
  } else if constexpr (OneOf<T, std::complex<float>, std::complex<double>>) {
    return DTypeOf<Complex<typename T::value_type>>();
  } else if constexpr (kSame<T, std::tuple_element_t<kIndex, ElementTypes>>) {
    return static_cast<DType>(kIndex);
  } else {
    return DTypeOf<T, kIndex + 1>();
  }
}

// Returns `visitor(T{})` for the C++ type T of `dtype`.
template <size_t kIndex = 0, class Visitor>
constexpr auto Visit(DType dtype, const Visitor& visitor) {
  if constexpr (kIndex + 1 < kDTypeCount) {
    if (static_cast<size_t>(dtype) != kIndex) return Visit<kIndex + 1>(dtype, visitor);
  }
  return visitor(std::tuple_element_t<kIndex, ElementTypes>{});
}

enum class Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex };

Kind KindOf(DType dtype);
size_t SizeOf(DType dtype);
// NumPy's name, such as "float32".
std::string_view NameOf(DType dtype);
std::optional<DType> DTypeNamed(std::string_view name);

inline bool IsInexact(DType dtype) { return KindOf(dtype) >= Kind::kFloat; }
inline bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }
inline bool IsInteger(DType dtype) { return !IsInexact(dtype) && dtype != DType::kBool; }
inline bool IsComplex(DType dtype) { return KindOf(dtype) == Kind::kComplex; }

// The type of each part of a complex number; any other type itself.
DType PartOf(DType dtype);
// The type in which arithmetic on `dtype` happens.
inline DType Widened(DType dtype) { return IsHalf(dtype) ? DType::kFloat32 : dtype; }

// The type in which two tensors meet, as in NumPy 2.
DType Promote(DType a, DType b);
// As for uint64 and a signed type, which meet in float64.
inline bool NoIntegerHoldsBoth(DType a, DType b) {
  return IsInteger(a) && IsInteger(b) && IsInexact(Promote(a, b));
}
// The type in which a tensor meets a scalar, of which only the kind counts.
DType PromoteWithScalar(DType tensor, DType scalar);
// `dtype` if it is inexact, else the narrowest float that holds it.
DType PromoteToInexact(DType dtype);

}  // namespace tensord
