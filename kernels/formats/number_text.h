// Numbers as text, in both directions.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/scalar.h"

namespace tensord {

// Without the spaces, tabs and line ends around it.
std::string_view Trimmed(std::string_view text);

// true, -3, 0.5, 1e-3, nan, -inf or 1+2j. An integer must fit in 64 bits.
std::optional<Scalar> ParseScalar(std::string_view text);

// Gathers a tensor's elements from their texts.
class ElementParser {
 public:
  // With no dtype, it takes the first of bool, int64, uint64, float64 and complex128 that holds
  // them all, and fails if that would change an integer.
  explicit ElementParser(std::optional<DType> dtype)
      : dtype_(dtype.value_or(DType::kBool)), is_given_(dtype.has_value()) {}

  absl::Status Add(std::string_view text);

  // The shape must have as many elements as were added.
  absl::StatusOr<Tensor> Finish(Shape shape) &&;

 private:
  absl::Status MakeRoomFor(const Scalar& number);
  absl::Status Append(const Scalar& number);

  DType dtype_;
  bool is_given_;
  bool has_negative_ = false;
  std::vector<std::byte> bytes_;
};

// The fewest digits that tell an element from its neighbours, for a reader who knows its dtype.
std::string ShortestText(const Tensor& tensor, int64_t index);

// For a reader who does not: a float looks like one, and read as float64 has exactly its value.
std::string ExactText(const Tensor& tensor, int64_t index);

}  // namespace tensord
