// A tensor's elements as a JSON array, in both directions. No number is rounded more than once.
#pragma once

#include <stop_token>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/tensor.h"

namespace tensord {

// Whether `text` has as many elements as `type`, as far as its commas tell.
absl::Status CheckJsonCount(std::string_view text, const TensorType& type);

// The array is flat, or nested as the shape is. An element may be in quotes.
absl::Status ReadJsonElements(std::string_view text, const TensorType& type, Buffer& elements,
                              const std::stop_token& stop);

// The room that WriteJsonElements needs.
size_t MostJsonBytes(const TensorType& type);

// Writes a flat array, and returns its size. A float is exact when it is read as float64, and one
// that JSON has no number for is a string: "NaN" or "-Infinity".
absl::StatusOr<size_t> WriteJsonElements(const Tensor& tensor, Buffer& text,
                                         const std::stop_token& stop);

}  // namespace tensord
