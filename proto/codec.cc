#include "proto/codec.h"

#include <bit>
#include <utility>

#include "kernels/core/errors.h"
#include "proto/wire_reader.h"

namespace tensord {
namespace {

static_assert(std::endian::native == std::endian::little, "Tensor.data is copied as it is");

absl::StatusOr<Attribute> Decode(const v1::Attribute& attribute) {
  switch (attribute.value_case()) {
    case v1::Attribute::kBoolValue:
      return Attribute(attribute.bool_value());
    case v1::Attribute::kIntValue:
      return Attribute(attribute.int_value());
    case v1::Attribute::kFloatValue:
      return Attribute(attribute.float_value());
    case v1::Attribute::kStringValue:
      return Attribute(attribute.string_value());
    case v1::Attribute::kDtype: {
      ASSIGN_OR_RETURN(const DType dtype, tensord::Decode(attribute.dtype()));
      return Attribute(dtype);
    }
    case v1::Attribute::kInts:
      return Attribute(Ints(attribute.ints().values().begin(), attribute.ints().values().end()));
    case v1::Attribute::kScalar: {
      ASSIGN_OR_RETURN(const Scalar scalar, tensord::Decode(attribute.scalar()));
      return Attribute(scalar);
    }
    default:
      return Error(Reason::kMalformed, "no value is set");
  }
}

absl::Status CheckValueCount(const v1::Values& values, const TensorType& type) {
  const int longest = std::max(
      {values.floats_size(), values.ints_size(), values.uints_size(), values.bools_size()});
  if (values.floats_size() + values.ints_size() + values.uints_size() + values.bools_size() !=
      longest) {
    return Error(Reason::kMalformed, "more than one list of `values` is filled");
  }
  const bool complex = KindOf(type.dtype) == Kind::kComplex;
  const int64_t needed = type.count() * (complex ? 2 : 1);
  const int came = complex ? values.floats_size() : longest;
  if (came == needed && came == longest) return absl::OkStatus();
  return Error(Reason::kMalformed, "{} needs {}{}, but {} came", ToString(type),
               Counted(needed, "value"), complex ? " in `floats`, as (real, imaginary) pairs" : "",
               came);
}

template <class List>
absl::Status StoreAll(const List& list, DType dtype, std::byte* out) {
  const size_t size = SizeOf(dtype);
  for (int i = 0; i < list.size(); ++i) {
    const absl::Status status = Scalar(list[i]).Store(dtype, out + i * size);
    if (!status.ok()) return InContext(fmt::format("value {}", i), status);
  }
  return absl::OkStatus();
}

absl::Status DecodeValues(const v1::Values& values, DType dtype, std::byte* out) {
  if (dtype == DType::kComplex64) dtype = DType::kFloat32;
  if (dtype == DType::kComplex128) dtype = DType::kFloat64;
  // At most one of them has anything in it.
  RETURN_IF_ERROR(StoreAll(values.floats(), dtype, out));
  RETURN_IF_ERROR(StoreAll(values.ints(), dtype, out));
  RETURN_IF_ERROR(StoreAll(values.uints(), dtype, out));
  return StoreAll(values.bools(), dtype, out);
}

}  // namespace

v1::DataType Encode(DType dtype) { return static_cast<v1::DataType>(static_cast<int>(dtype) + 1); }

v1::Tensor Encode(const TensorType& type) {
  v1::Tensor tensor;
  tensor.set_dtype(Encode(type.dtype));
  tensor.mutable_shape()->Add(type.shape.begin(), type.shape.end());
  return tensor;
}

v1::Scalar Encode(const Scalar& scalar) {
  v1::Scalar encoded;
  const auto set = [&]<class T>(T value) {
    if constexpr (kSame<T, bool>) encoded.set_bool_value(value);
    if constexpr (kSame<T, int64_t>) encoded.set_int_value(value);
    if constexpr (kSame<T, uint64_t>) encoded.set_uint_value(value);
    if constexpr (kSame<T, double>) encoded.set_float_value(value);
    if constexpr (kSame<T, Complex128>) {
      encoded.mutable_complex_value()->set_real(value.re);
      encoded.mutable_complex_value()->set_imag(value.im);
    }
  };
  std::visit(set, scalar.number());
  return encoded;
}

v1::Attribute Encode(const Attribute& attribute) {
  v1::Attribute encoded;
  const auto set = [&]<class T>(const T& value) {
    if constexpr (kSame<T, bool>) encoded.set_bool_value(value);
    if constexpr (kSame<T, int64_t>) encoded.set_int_value(value);
    if constexpr (kSame<T, double>) encoded.set_float_value(value);
    if constexpr (kSame<T, std::string>) encoded.set_string_value(value);
    if constexpr (kSame<T, DType>) encoded.set_dtype(Encode(value));
    if constexpr (kSame<T, Scalar>) *encoded.mutable_scalar() = Encode(value);
    if constexpr (kSame<T, Ints>) {
      encoded.mutable_ints()->mutable_values()->Add(value.begin(), value.end());
    }
  };
  std::visit(set, attribute.value);
  return encoded;
}

AttributeMap Encode(const Attributes& attributes) {
  AttributeMap encoded;
  for (const auto& [name, value] : attributes) encoded[name] = Encode(value);
  return encoded;
}

v1::Tensor EncodeAsValues(const Tensor& tensor) {
  v1::Tensor encoded = Encode(tensor.type());
  Visit(tensor.dtype(), [&]<class T>(T) {
    for (const T element : tensor.values<T>()) {
      v1::Values& values = *encoded.mutable_values();
      if constexpr (kSame<T, bool>) {
        values.add_bools(element);
      } else if constexpr (SignedInteger<T>) {
        values.add_ints(element);
      } else if constexpr (Integer<T>) {
        values.add_uints(element);
      } else {
        values.add_floats(CastTo<double>(element));
        if constexpr (ComplexFloat<T>) values.add_floats(element.im);
      }
    }
  });
  return encoded;
}

absl::StatusOr<DType> Decode(v1::DataType dtype) {
  const int number = dtype;
  if (number >= 1 && number <= static_cast<int>(kDTypeCount)) return static_cast<DType>(number - 1);
  return Error(Reason::kDType, "dtype {} is {}: expected a DataType from 1 to {}", number,
               number == 0 ? "unspecified" : "unknown", kDTypeCount);
}

absl::StatusOr<Scalar> Decode(const v1::Scalar& scalar) {
  switch (scalar.value_case()) {
    case v1::Scalar::kBoolValue:
      return Scalar(scalar.bool_value());
    case v1::Scalar::kIntValue:
      return Scalar(scalar.int_value());
    case v1::Scalar::kUintValue:
      return Scalar(scalar.uint_value());
    case v1::Scalar::kFloatValue:
      return Scalar(scalar.float_value());
    case v1::Scalar::kComplexValue:
      return Scalar(std::complex(scalar.complex_value().real(), scalar.complex_value().imag()));
    default:
      return Error(Reason::kMalformed, "the scalar has no value");
  }
}

absl::StatusOr<Attributes> Decode(const AttributeMap& attributes) {
  Attributes decoded;
  for (const auto& entry : attributes) {
    absl::StatusOr<Attribute> value = Decode(entry.second);
    if (!value.ok()) return InContext("attribute " + Quote(entry.first), value.status());
    decoded.emplace(entry.first, *std::move(value));
  }
  return decoded;
}

absl::StatusOr<TensorType> DecodeType(const v1::Tensor& tensor) {
  ASSIGN_OR_RETURN(const DType dtype, Decode(tensor.dtype()));
  TensorType type{dtype, {tensor.shape().begin(), tensor.shape().end()}};
  RETURN_IF_ERROR(CheckShape(type.shape));
  return type;
}

absl::StatusOr<TensorType> DecodeExplainedType(const v1::Tensor& tensor) {
  ASSIGN_OR_RETURN(const DType dtype, Decode(tensor.dtype()));
  TensorType type{dtype, {tensor.shape().begin(), tensor.shape().end()}};
  Shape least = type.shape;
  std::ranges::replace(least, kUnknownExtent, 0);
  if (!CheckShape(least).ok()) return CheckShape(type.shape);
  return type;
}

absl::Status CheckContentSize(const v1::Tensor& tensor, const TensorType& type,
                              const Payloads& payloads) {
  if (tensor.has_values()) return CheckValueCount(tensor.values(), type);
  return CheckByteCount(type, payloads.SizeOf(tensor.data()));
}

absl::Status DecodeContent(const v1::Tensor& tensor, DType dtype, const Payloads& payloads,
                           Buffer& out) {
  if (!tensor.has_data()) return DecodeValues(tensor.values(), dtype, out.data());
  payloads.CopyTo(tensor.data(), out.data(), out.size());
  if (dtype == DType::kBool) NormalizeBools(out);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Decode(const v1::Tensor& tensor, const Payloads& payloads) {
  ASSIGN_OR_RETURN(TensorType type, DecodeType(tensor));
  RETURN_IF_ERROR(CheckContentSize(tensor, type, payloads));
  BufferPtr buffer = Buffer::OnHeap(type.bytes());
  RETURN_IF_ERROR(DecodeContent(tensor, type.dtype, payloads, *buffer));
  return Tensor(std::move(type), std::move(buffer));
}

}  // namespace tensord
