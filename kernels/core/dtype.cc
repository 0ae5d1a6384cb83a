#include "kernels/core/dtype.h"

#include <algorithm>

namespace tensord {
namespace {

struct Facts {
  std::string_view name;
  Kind kind;
  size_t size;
};

constexpr std::array<Facts, kDTypeCount + 1> kFacts = {{
    {"bool", Kind::kBool, 1},
    {"int8", Kind::kSigned, 1},
    {"int16", Kind::kSigned, 2},
    {"int32", Kind::kSigned, 4},
    {"int64", Kind::kSigned, 8},
    {"uint8", Kind::kUnsigned, 1},
    {"uint16", Kind::kUnsigned, 2},
    {"uint32", Kind::kUnsigned, 4},
    {"uint64", Kind::kUnsigned, 8},
    {"float16", Kind::kFloat, 2},
    {"bfloat16", Kind::kFloat, 2},
    {"float32", Kind::kFloat, 4},
    {"float64", Kind::kFloat, 8},
    {"complex64", Kind::kComplex, 8},
    {"complex128", Kind::kComplex, 16},
    {"record", Kind::kUnsigned, sizeof(WideRecord)},
}};

// The narrowest type of `kind` with at least `size` bytes; float64 where there is none.
DType Narrowest(Kind kind, size_t size) {
  for (const DType dtype : kAllDTypes) {
    if (KindOf(dtype) == kind && SizeOf(dtype) >= size) return dtype;
  }
  return DType::kFloat64;
}

// The size of the narrowest float that holds a value, or each part of it.
size_t FloatSize(DType dtype) {
  if (KindOf(dtype) == Kind::kFloat) return SizeOf(dtype);
  if (KindOf(dtype) == Kind::kComplex) return SizeOf(dtype) / 2;
  return std::min<size_t>(2 * SizeOf(dtype), 8);
}

}  // namespace

Kind KindOf(DType dtype) { return kFacts[static_cast<size_t>(dtype)].kind; }
size_t SizeOf(DType dtype) { return kFacts[static_cast<size_t>(dtype)].size; }
std::string_view NameOf(DType dtype) { return kFacts[static_cast<size_t>(dtype)].name; }

std::optional<DType> DTypeNamed(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (NameOf(dtype) == name) return dtype;
  }
  return std::nullopt;
}

DType PartOf(DType dtype) {
  return IsComplex(dtype) ? Narrowest(Kind::kFloat, FloatSize(dtype)) : dtype;
}

DType Promote(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == b || a == DType::kBool) return b;
  if (IsHalf(a) && IsHalf(b)) return DType::kFloat32;
  if (KindOf(a) == KindOf(b)) return b;
  if (KindOf(b) == Kind::kUnsigned) {
    return Narrowest(Kind::kSigned, std::max(SizeOf(a), 2 * SizeOf(b)));
  }
  if (FloatSize(a) <= FloatSize(b)) return b;
  return KindOf(b) == Kind::kComplex ? DType::kComplex128 : PromoteToInexact(a);
}

DType PromoteWithScalar(DType tensor, DType scalar) {
  const auto rank = [](DType dtype) {
    return KindOf(dtype) == Kind::kUnsigned ? Kind::kSigned : KindOf(dtype);
  };
  if (rank(scalar) <= rank(tensor)) return tensor;
  if (KindOf(tensor) == Kind::kFloat) return Promote(tensor, DType::kComplex64);
  return rank(scalar) == Kind::kSigned ? DType::kInt64 : scalar;
}

DType PromoteToInexact(DType dtype) {
  return IsInexact(dtype) ? dtype : Narrowest(Kind::kFloat, FloatSize(dtype));
}

}  // namespace tensord
