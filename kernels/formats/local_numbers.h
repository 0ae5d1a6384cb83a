// Numbers as a spreadsheet shows them, which depends on the country: 1,234.5 or 1.234,5 or 1 234,5.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace tensord {

// Whether it is a number with a mark between its thousands, if `decimal` is the decimal mark.
bool IsGrouped(std::string_view cell, char decimal);

// Works out a table's decimal mark from its cells, and then rewrites them for ParseScalar.
class LocalNumbers {
 public:
  // `decimal` is '.', ',' or, if the cells have to tell, 0. `is_point_usual` says whether 1.234 is
  // a fraction unless other cells say that it is not.
  LocalNumbers(char decimal, bool is_point_usual)
      : decimal_(decimal), groups_(decimal != 0), is_point_usual_(is_point_usual) {}

  // For each cell, before the first Rewrite.
  void Observe(std::string_view cell);

  // With a decimal point, and no mark between thousands. Fails if it could be either of two
  // numbers. The result is valid until the next call.
  absl::StatusOr<std::string_view> Rewrite(std::string_view cell);

 private:
  char decimal_;
  // Whether the other mark is known to stand between thousands.
  bool groups_;
  bool is_point_usual_;
  std::string rewritten_;
};

}  // namespace tensord
