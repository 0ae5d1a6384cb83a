// A number with no dtype of its own: a float32 tensor times 0.5 stays float32.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>

#include <absl/status/statusor.h>

#include "kernels/core/dtype.h"
#include "kernels/core/tensor.h"

namespace tensord {

class Scalar {
 public:
  // uint64_t only for what int64_t cannot hold.
  using Number = std::variant<bool, int64_t, uint64_t, double, Complex128>;

  template <std::same_as<bool> T>
  Scalar(T value) : number_(value) {}
  template <std::integral T>
  requires(!std::same_as<T, bool>) Scalar(T value)
      : number_(std::in_range<int64_t>(value) ? Number(static_cast<int64_t>(value))
                                              : Number(static_cast<uint64_t>(value))) {}
  template <std::floating_point T>
  Scalar(T value) : number_(static_cast<double>(value)) {}
  Scalar(std::complex<double> value) : number_(Complex128{value.real(), value.imag()}) {}

  const Number& number() const { return number_; }

  // The dtype it has with no tensor to follow.
  DType default_dtype() const;

  // A bit for each integer dtype that holds it, numbered from int8.
  uint8_t IntegersThatHoldIt() const;

  // Writes one element of `dtype`. Floats round; any other change of value is an error.
  absl::Status Store(DType dtype, std::byte* element) const;

  // The same, as a tensor of rank 0.
  absl::StatusOr<Tensor> ToTensor(DType dtype) const;

 private:
  Number number_;
};

std::string ToString(const Scalar& scalar);

}  // namespace tensord
