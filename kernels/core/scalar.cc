#include "kernels/core/scalar.h"

#include "kernels/core/errors.h"

namespace tensord {
namespace {

template <class To, class From>
bool Fits(From value) {
  if constexpr (ComplexFloat<From>) {
    return ComplexFloat<To>;
  } else if constexpr (Integer<To> || kSame<To, bool>) {
    // On x86-64 and Arm, long double holds every 64-bit integer.
    return static_cast<long double>(CastTo<To>(value)) == static_cast<long double>(value);
  } else {
    return true;
  }
}

}  // namespace

DType Scalar::default_dtype() const {
  return std::visit([]<class T>(T) { return DTypeOf<T>(); }, number_);
}

uint8_t Scalar::IntegersThatHoldIt() const {
  const auto bits = []<class... Ts>(auto value, Ts... /*types*/) {
    unsigned held = 0;
    unsigned bit = 1;
    ((held |= Fits<Ts>(value) ? bit : 0, bit *= 2), ...);
    return static_cast<uint8_t>(held);
  };
  const auto in_dtype_order = [&]<class T>(T value) -> uint8_t {
    if constexpr (!Integer<T>) return 0;
    return bits(value, int8_t{}, int16_t{}, int32_t{}, int64_t{}, uint8_t{}, uint16_t{}, uint32_t{},
                uint64_t{});
  };
  return std::visit(in_dtype_order, number_);
}

absl::Status Scalar::Store(DType dtype, std::byte* element) const {
  const auto store = [&](auto value) {
    return Visit(dtype, [&]<class To>(To) {
      const To converted = CastTo<To>(value);
      std::memcpy(element, &converted, sizeof converted);
      return Fits<To>(value);
    });
  };
  if (std::visit(store, number_)) return absl::OkStatus();
  return Error(Reason::kValue, "{} does not fit in {}", ToString(*this), NameOf(dtype));
}

absl::StatusOr<Tensor> Scalar::ToTensor(DType dtype) const {
  BufferPtr buffer = Buffer::OnHeap(SizeOf(dtype));
  RETURN_IF_ERROR(Store(dtype, buffer->data()));
  return Tensor({dtype, {}}, std::move(buffer));
}

std::string ToString(const Scalar& scalar) {
  const auto format = []<class T>(T value) {
    if constexpr (ComplexFloat<T>) {
      return fmt::format("{}{:+}j", value.re, value.im);
    } else {
      return fmt::format("{}", value);
    }
  };
  return std::visit(format, scalar.number());
}

}  // namespace tensord
