#include "kernels/formats/local_numbers.h"

#include <algorithm>
#include <array>

#include <absl/strings/ascii.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

constexpr std::string_view kMinus = "\u2212";

char OtherMark(char mark) { return mark == '.' ? ',' : '.'; }

bool Has(std::string_view text, char mark) { return text.find(mark) != text.npos; }

bool Take(std::string_view& text, std::string_view start) {
  const bool found = text.starts_with(start);
  if (found) text.remove_prefix(start.size());
  return found;
}

size_t TakeDigits(std::string_view& text) {
  const size_t count = std::ranges::find_if_not(text, absl::ascii_isdigit) - text.begin();
  text.remove_prefix(count);
  return count;
}

bool TakeGroupMark(std::string_view& text, char decimal) {
  // A space, the two no-break spaces, and the Swiss apostrophes.
  constexpr std::array kMarks = {" ", "\u00a0", "\u202f", "'", "\u2019"};
  return Take(text, decimal == '.' ? "," : ".") ||
         std::ranges::any_of(kMarks, [&](const char* mark) { return Take(text, mark); });
}

// As 1,234 and 1.234 are: a fraction in one country, and an integer in another.
bool IsAmbiguous(std::string_view cell) {
  const size_t mark = cell.size() - 4;
  return cell.size() > 4 && (cell[mark] == '.' || cell[mark] == ',') &&
         cell.find_first_of(".,") == mark && IsGrouped(cell, OtherMark(cell[mark])) &&
         std::ranges::count_if(cell, absl::ascii_isdigit) <= 6;
}

}  // namespace

bool IsGrouped(std::string_view cell, char decimal) {
  if (!Take(cell, "-") && !Take(cell, "+")) Take(cell, kMinus);
  if (cell.starts_with('0')) return false;
  if (const size_t first = TakeDigits(cell); first < 1 || first > 3) return false;
  int groups = 0;
  for (; TakeGroupMark(cell, decimal); ++groups) {
    if (TakeDigits(cell) != 3) return false;
  }
  if (Take(cell, {&decimal, 1})) TakeDigits(cell);
  return groups > 0 && cell.empty();
}

void LocalNumbers::Observe(std::string_view cell) {
  if ((!Has(cell, '.') && !Has(cell, ',')) || IsAmbiguous(cell)) return;
  for (const char mark : {'.', ','}) {
    if (decimal_ == OtherMark(mark)) continue;
    if (Has(cell, OtherMark(mark)) && IsGrouped(cell, mark)) {
      decimal_ = mark;
      groups_ = true;
      return;
    }
  }
  if (decimal_ == 0) decimal_ = Has(cell, '.') ? '.' : ',';
}

absl::StatusOr<std::string_view> LocalNumbers::Rewrite(std::string_view cell) {
  if (decimal_ == 0 && IsAmbiguous(cell) && (Has(cell, ',') || !is_point_usual_)) {
    return Error(Reason::kValue,
                 "{} may be a fraction or have thousands; give the decimal mark, with "
                 "--decimal point or --decimal comma",
                 Quote(cell));
  }
  const char decimal = decimal_ == 0 ? '.' : decimal_;
  const bool is_grouped = IsGrouped(cell, decimal);
  if (Has(cell, OtherMark(decimal)) && !(is_grouped && groups_)) {
    const char* name = decimal == '.' ? "point" : "comma";
    return Error(Reason::kValue, "{} is not a number with a decimal {}, as this table has{}",
                 Quote(cell), name,
                 is_grouped ? fmt::format("; if it has thousands, give --decimal {}", name) : "");
  }
  if (!is_grouped && decimal == '.' && !cell.starts_with(kMinus)) return cell;
  rewritten_.assign(Take(cell, kMinus) ? 1 : 0, '-');
  for (const char c : cell) {
    if (c == decimal) {
      rewritten_ += '.';
    } else if (!is_grouped || c == '-' || absl::ascii_isdigit(c)) {
      rewritten_ += c;
    }
  }
  return rewritten_;
}

}  // namespace tensord
