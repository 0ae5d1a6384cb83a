#include "kernels/formats/table_rows.h"

#include <algorithm>

#include "kernels/core/errors.h"
#include "kernels/formats/number_text.h"

namespace tensord {

std::string_view TakeLine(std::string_view& text) {
  const auto ends_line = [](char c) { return c == '\n' || c == '\r'; };
  const std::string_view line(text.begin(), std::ranges::find_if(text, ends_line));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  return line;
}

absl::StatusOr<bool> RowReader::Next(Row& row) {
  while (!rest_.empty()) {
    row.line = line_;
    row.cells.clear();
    SkipPadding();
    const bool is_quoted = rest_.starts_with('"');
    for (;; SkipPadding()) {
      ASSIGN_OR_RETURN(row.cells.emplace_back(), TakeCell());
      if (AtEndOfLine()) break;
      if (separator_ != ' ') rest_.remove_prefix(1);
    }
    TakeLine(rest_);
    row.last_line = line_++;
    // A lone "" is how a missing value of a single column is told from an empty row.
    if (is_quoted && row.cells.size() == 1) return true;
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty()) return true;
  }
  return false;
}

// Stops at the separator, or at the end of the line.
absl::StatusOr<std::string_view> RowReader::TakeCell() {
  const char* start = rest_.data();
  const auto at_end_of_cell = [&] {
    return AtEndOfLine() || rest_[0] == separator_ || (separator_ == ' ' && rest_[0] == '\t');
  };
  if (!rest_.starts_with('"')) {
    while (!at_end_of_cell()) rest_.remove_prefix(1);
    return Trimmed({start, rest_.data()});
  }
  size_t close = rest_.find('"', 1);
  while (close != rest_.npos && rest_.substr(close).starts_with("\"\"")) {
    close = rest_.find('"', close + 2);
  }
  if (close == rest_.npos) {
    return Error(Reason::kMalformed, "line {}: a quote is never closed", line_);
  }
  const std::string_view cell = rest_.substr(1, close - 1);
  std::string_view lines = rest_.substr(0, close + 1);
  for (TakeLine(lines); !lines.empty(); TakeLine(lines)) ++line_;
  rest_.remove_prefix(close + 1);
  if (separator_ != ' ') SkipPadding();
  if (at_end_of_cell()) return Trimmed(cell);
  return Error(Reason::kMalformed, "line {}: expected {} after the cell {}", line_,
               Quote({&separator_, 1}), Quote(cell));
}

void RowReader::SkipPadding() {
  rest_.remove_prefix(
      std::min(rest_.find_first_not_of(separator_ == '\t' ? " " : " \t"), rest_.size()));
}

}  // namespace tensord
