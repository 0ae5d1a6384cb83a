// Tables of numbers, as programs and spreadsheets save them: .csv and .tsv.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/files.h"
#include "kernels/core/tensor.h"

namespace tensord {

// What the text may leave in doubt.
struct TableOptions {
  // How many lines come before the numbers. If unset, a first row of names is the header.
  std::optional<uint32_t> header_lines;
  // '.' or ',', or 0 to tell it from the numbers.
  char decimal = 0;
};

// Gives a matrix, or a vector for a single column. Empty rows and margins are left out. `usual` is
// the separator that the file's name suggests, or 0; the rows may show another. Where the text can
// be read in two ways it fails, with the line and the option that settles it.
absl::StatusOr<Tensor> ParseTable(std::string_view text, char usual, std::optional<DType> dtype,
                                  const TableOptions& options);

// Fails if it has more than two axes.
absl::Status CheckFitsTable(const TensorType& type);

// With no header. A vector is a column.
absl::Status WriteTable(const Tensor& tensor, char separator, Sink sink);

}  // namespace tensord
