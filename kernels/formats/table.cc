#include "kernels/formats/table.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "kernels/core/errors.h"
#include "kernels/formats/local_numbers.h"
#include "kernels/formats/number_text.h"
#include "kernels/formats/table_rows.h"

namespace tensord {
namespace {

bool IsNumber(std::string_view cell) { return ParseScalar(cell).has_value(); }

bool IsMissing(std::string_view cell) {
  constexpr std::array kMissing = {"", "na", "n/a", "#n/a", "null", "none", "-", "--", "?", "."};
  return std::ranges::any_of(kMissing, [&](const char* word) {
    return absl::EqualsIgnoreCase({cell.data(), cell.size()}, word);
  });
}

// Whether it cannot be a value, not even a missing or a badly written one.
bool IsName(std::string_view cell) {
  const bool is_error = cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'));
  if (is_error || IsMissing(cell) || IsNumber(cell)) return false;
  // As in $5, (12) and 3 kg.
  const auto first = std::ranges::find_if(cell, absl::ascii_isalnum);
  return first == cell.end() || !absl::ascii_isdigit(*first);
}

// Names may hold any mark, so the separator is told from the first line that begins like a value.
std::string_view FromFirstValues(std::string_view text) {
  constexpr std::string_view kMarks = ",;\"\t ";
  for (std::string_view rest = text; !text.empty(); text = rest) {
    std::string_view line = TakeLine(rest);
    line.remove_prefix(std::min(line.find_first_not_of(kMarks), line.size()));
    if (!line.empty() && !IsName(line.substr(0, line.find_first_of(kMarks)))) break;
  }
  return text;
}

// Whether the lines are one number each, as 1 234 may be, or have spaces between their numbers.
// Null if none of them tells.
std::optional<bool> AreSpacesThousands(std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = Trimmed(TakeLine(text));
    if (line.empty()) continue;
    if (line.find(' ') == line.npos || IsGrouped(line, ',') > IsGrouped(line, '.')) return true;
    if (!IsGrouped(line, '.')) return false;
  }
  return std::nullopt;
}

// `text` begins with the line `number`.
absl::StatusOr<char> FindSeparator(std::string_view text, int64_t number, char usual,
                                   char decimal) {
  const std::string_view values = FromFirstValues(text);
  for (; text.size() > values.size(); ++number) TakeLine(text);
  // Where commas separate, a decimal comma is in quotes.
  const bool is_comma_taken =
      decimal == ',' && text.find("\",") == text.npos && text.find(",\"") == text.npos;
  const std::string_view line = Trimmed(TakeLine(text));
  std::string unquoted;
  bool is_quoted = false;
  for (const char c : line) {
    is_quoted ^= c == '"';
    if (!is_quoted) unquoted += c;
  }
  const auto has = [&](const char* mark) { return absl::StrContains(unquoted, mark); };
  if (has(";")) return ';';
  if (has("\t") && !has(",\t") && (usual != 0 || !has(" "))) return '\t';
  // In a .tsv file, 1,5 is one number, and 1,2,3 and 1.5,2 cannot be.
  const bool is_one_number = usual == '\t' && (IsGrouped(line, '.') || IsGrouped(line, ',') ||
                                               (std::ranges::count(line, ',') == 1 && !has(".")));
  if (has(",") && !is_comma_taken && !is_one_number) return ',';
  if (has(" ") && (usual == 0 || !(IsGrouped(line, '.') || IsGrouped(line, ',')))) return ' ';
  if (has(" ") && decimal == 0) {
    const std::optional<bool> are_thousands = AreSpacesThousands(values);
    if (!are_thousands) {
      return Error(Reason::kValue,
                   "line {} may be one number or several; for one give --decimal comma or "
                   "--decimal point, and for several read the file from standard input",
                   number);
    }
    if (!*are_thousands) return ' ';
  }
  return usual == '\t' || decimal == ',' ? '\t' : ',';
}

std::string Place(const Row& row, size_t column) {
  return fmt::format("line {}, column {}", row.line, column + 1);
}

std::string_view CellOf(const Row& row, size_t column) {
  return column < row.cells.size() ? row.cells[column] : std::string_view();
}

int64_t Width(const Row& row) { return std::ssize(row.cells) - std::ranges::count(row.cells, ""); }

bool HasOnlyNames(const Row& row) {
  return Width(row) > 0 && std::ranges::count_if(row.cells, IsName) == Width(row);
}

absl::Status Missing(const Row& row, size_t column) {
  return Error(Reason::kValue, "{} is empty; for a missing value, write nan", Place(row, column));
}

// A single column needs no quotes around its decimal commas. Returns the first line that looks more
// like that than like two columns, as 1,05 and 1.234,5 do, or 0.
int64_t LineThatMayBeOneNumber(RowReader rows) {
  const auto is_digits = [](std::string_view cell) {
    return !cell.empty() && std::ranges::all_of(cell, absl::ascii_isdigit);
  };
  int64_t grouped = 0;
  bool all_may_be = true;
  for (Row row; rows.Next(row).value_or(false);) {
    const std::string_view whole = row.cells[0];
    const bool has_decimals = row.cells.size() == 2 && is_digits(row.cells[1]);
    if (has_decimals && row.cells[1].size() > 1 && row.cells[1].starts_with('0')) return row.line;
    const bool is_grouped = IsGrouped(whole, ',');
    all_may_be &= (has_decimals || row.cells.size() == 1) &&
                  (is_grouped || is_digits(whole.substr(whole.starts_with('-') ? 1 : 0)));
    if (row.cells.size() > 2) return 0;
    if (grouped == 0 && is_grouped && has_decimals) grouped = row.line;
  }
  return all_may_be ? grouped : 0;
}

// Every row must fill the columns that the first fills, and no others.
absl::Status CheckColumns(const Row& row, const Row& first, bool first_is_header) {
  for (size_t i = 0; i < std::max(row.cells.size(), first.cells.size()); ++i) {
    const bool is_empty = CellOf(row, i).empty();
    if (is_empty == CellOf(first, i).empty()) continue;
    if (!is_empty && first_is_header) {
      return Error(Reason::kShape,
                   "{} has no name in line {}; remove it if it is an index, give --decimal comma "
                   "if it holds decimals, or --header-lines {} to read it as it is",
                   Place(row, i), first.line, first.last_line);
    }
    return Error(Reason::kShape, "{} is empty, unlike in line {}; for a missing value, write nan",
                 Place(is_empty ? row : first, i), (is_empty ? first : row).line);
  }
  return absl::OkStatus();
}

// 0, 1, 2... above rows with no integer: pandas gives such names to columns that have none.
bool IsNumberedHeader(const Row& first, RowReader rest) {
  for (size_t i = 0; i < first.cells.size(); ++i) {
    if (first.cells[i] != std::to_string(i)) return false;
  }
  const auto is_float = [](std::string_view cell) {
    return cell.find_first_of(".,en") != cell.npos;
  };
  Row row;
  while (rest.Next(row).value_or(false)) {
    if (!std::ranges::all_of(row.cells, is_float)) return false;
  }
  return first.cells.size() > 1 && row.line > 0;
}

class TableParser {
 public:
  TableParser(std::optional<DType> dtype, const TableOptions& options, char separator)
      : may_have_header_(!options.header_lines),
        may_be_one_column_(separator == ',' && options.decimal == 0),
        numbers_(options.decimal, /*is_point_usual=*/separator != ';'),
        elements_(dtype) {}

  absl::StatusOr<Tensor> Parse(RowReader rows) && {
    RETURN_IF_ERROR(TakeHeader(rows));
    const int64_t doubtful = may_be_one_column_ && !has_header_ ? LineThatMayBeOneNumber(rows) : 0;
    if (doubtful > 0) {
      return Error(Reason::kValue,
                   "line {} may be one number or two; give --decimal comma or --decimal point",
                   doubtful);
    }
    Row row;
    for (RowReader ahead = rows; ahead.Next(row).value_or(false);) {
      for (const std::string_view cell : row.cells) numbers_.Observe(cell);
    }
    while (true) {
      ASSIGN_OR_RETURN(const bool found, rows.Next(row));
      if (!found) break;
      RETURN_IF_ERROR(AddRow(row));
    }
    if (height_ == 0) {
      return Error(Reason::kValue, "it has no numbers{}",
                   has_header_ ? fmt::format(", only the names in line {}", first_.line) : "");
    }
    const int64_t width = Width(first_);
    return std::move(elements_).Finish(width == 1 ? Shape{height_} : Shape{height_, width});
  }

 private:
  absl::Status TakeHeader(RowReader& rows) {
    RowReader rest = rows;
    ASSIGN_OR_RETURN(const bool found, rest.Next(first_));
    if (!found || !may_have_header_) return absl::OkStatus();
    if (IsNumberedHeader(first_, rest)) {
      return Error(Reason::kValue,
                   "line {} may number the columns or hold values; give --header-lines {} or {}",
                   first_.line, first_.line, first_.line - 1);
    }
    has_header_ = HasOnlyNames(first_);
    if (!has_header_) return absl::OkStatus();
    rows = rest;
    // Rows of names that are narrower than a later one are its titles.
    int64_t widest = Width(first_);
    for (Row row; rest.Next(row).value_or(false) && HasOnlyNames(row);) {
      if (Width(row) <= widest) continue;
      widest = Width(row);
      first_ = row;
      rows = rest;
    }
    return absl::OkStatus();
  }

  absl::Status AddRow(const Row& row) {
    if (Width(row) == 0) return Missing(row, 0);
    for (size_t i = 0; i < row.cells.size(); ++i) {
      const std::string_view cell = row.cells[i];
      // Only a header can show that a gap between two values is no column.
      if (cell.empty() && !has_header_ && i > 0 && !row.cells[i - 1].empty())
        return Missing(row, i);
      if (cell.empty()) continue;
      const absl::StatusOr<std::string_view> plain = numbers_.Rewrite(cell);
      const absl::Status status = plain.ok() ? elements_.Add(*plain) : plain.status();
      if (!status.ok()) return InContext(Place(row, i), WithHint(status, row, cell));
    }
    ++height_;
    return CheckColumns(row, first_, has_header_);
  }

  absl::Status WithHint(const absl::Status& status, const Row& row, std::string_view cell) const {
    const bool may_be_header = height_ == 0 && std::ranges::any_of(row.cells, IsName) &&
                               !(has_header_ && std::ranges::any_of(row.cells, IsNumber));
    if (may_be_header) {
      return Error(
          Reason::kValue,
          "{0} is not a number; if the numbers begin below line {1}, give --header-lines {1}",
          Quote(cell), row.last_line);
    }
    if (!IsMissing(cell)) return status;
    return Error(Reason::kValue, "{} is not a number; for a missing value, write nan", Quote(cell));
  }

  bool may_have_header_;
  bool may_be_one_column_;
  bool has_header_ = false;
  Row first_;
  int64_t height_ = 0;
  LocalNumbers numbers_;
  ElementParser elements_;
};

}  // namespace

absl::StatusOr<Tensor> ParseTable(std::string_view text, char usual, std::optional<DType> dtype,
                                  const TableOptions& options) {
  char separator = 0;
  int64_t line = 1;
  for (std::string_view rest = text; !text.empty(); text = rest, ++line) {
    const std::string_view start = TakeLine(rest);
    if (line == 1 && start.size() == 5 && start.starts_with("sep=")) {  // As Excel has it.
      separator = start.back();
    } else if (line > options.header_lines.value_or(0) && !start.starts_with("# ")) {
      break;
    }
  }
  if (separator == 0) {
    ASSIGN_OR_RETURN(separator, FindSeparator(text, line, usual, options.decimal));
  }
  return TableParser(dtype, options, separator).Parse(RowReader(text, line, separator));
}

absl::Status CheckFitsTable(const TensorType& type) {
  if (type.shape.size() <= 2) return absl::OkStatus();
  return Error(Reason::kShape,
               "a table has at most 2 axes, and this is {}; reshape it, or use .json or .npy",
               ToString(type));
}

absl::Status WriteTable(const Tensor& tensor, char separator, Sink sink) {
  RETURN_IF_ERROR(CheckFitsTable(tensor.type()));
  const int64_t count = tensor.type().count();
  const int64_t width = tensor.shape().size() == 2 ? tensor.shape()[1] : 1;
  for (int64_t i = 0; i < count; ++i) {
    RETURN_IF_ERROR(sink(ExactText(tensor, i) + ((i + 1) % width == 0 ? '\n' : separator)));
  }
  return absl::OkStatus();
}

}  // namespace tensord
