// Splits a table's text into rows and cells.
#pragma once

#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

namespace tensord {

// Removes a line, which may end in LF, CRLF or CR, and returns it without that.
std::string_view TakeLine(std::string_view& text);

struct Row {
  // Where it begins and ends: a cell in quotes may have several lines.
  int64_t line = 0;
  int64_t last_line = 0;
  // Without their quotes, and the spaces around them. Empty ones at the end are left out.
  std::vector<std::string_view> cells;
};

// A copy goes on from the same place.
class RowReader {
 public:
  // `text` begins with that line. A space as the separator stands for any run of spaces and tabs.
  RowReader(std::string_view text, int64_t line, char separator)
      : rest_(text), line_(line), separator_(separator) {}

  // Reads the next row that has anything in it, or returns false.
  absl::StatusOr<bool> Next(Row& row);

 private:
  absl::StatusOr<std::string_view> TakeCell();
  void SkipPadding();
  bool AtEndOfLine() const { return rest_.empty() || rest_[0] == '\n' || rest_[0] == '\r'; }

  std::string_view rest_;
  int64_t line_;
  char separator_;
};

}  // namespace tensord
