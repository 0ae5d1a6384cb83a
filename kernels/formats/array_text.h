// Tensors as nested arrays in text: JSON, and the form that is printed for people.
#pragma once

#include <optional>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/files.h"
#include "kernels/core/tensor.h"

namespace tensord {

// Whether the text begins with a bracket, or with the line that PrintTensor begins with.
bool LooksLikeArray(std::string_view text);

// A number or an array of them, as JSON or PrintTensor writes it, or as people type it: with 1.,
// nan, True, 1+2j or a last comma. A JSON library would refuse those, and round the rest to
// float64.
absl::StatusOr<Tensor> ParseArray(std::string_view text, std::optional<DType> dtype);

// On one line. What JSON has no number for is a string: "NaN", "-Infinity" or "1.0+2.0j".
absl::Status WriteJsonArray(const Tensor& tensor, Sink sink);

// The type on one line, then nested, aligned rows. If shortened, a large one shows only its edges.
absl::Status PrintTensor(const Tensor& tensor, bool shorten, Sink sink);
// Only the rows.
absl::Status PrintElements(const Tensor& tensor, bool shorten, Sink sink);

}  // namespace tensord
