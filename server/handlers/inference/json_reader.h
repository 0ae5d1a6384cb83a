// Reads JSON a value at a time, and builds nothing.
//
// Not a JSON library: those refuse the NaN and Infinity that Python's clients write, and round a
// number before its tensor's datatype, which may come after it, is known.
#pragma once

#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

namespace tensord {

// Each method skips the space before what it reads.
class JsonReader {
 public:
  // `text` outlives it.
  explicit JsonReader(std::string_view text) : text_(text) {}

  // The callback reads one value. A member that is null counts as left out. These four are for a
  // request's structure, whose size and depth they bound.
  absl::Status Object(absl::FunctionRef<absl::Status(const std::string& key)> read_member);
  absl::Status Array(absl::FunctionRef<absl::Status()> read_entry);
  absl::Status String(std::string& out);
  absl::Status Skip();

  // The text of an array or a word, of any size. Only its brackets are checked.
  absl::StatusOr<std::string_view> Unparsed();

  // A number, true, false or null, or what stands in its place. It may be empty.
  std::string_view Word();
  // Zero at the end.
  char Peek();
  bool Take(char mark);
  absl::Status ExpectEnd();

  // The error for what comes next.
  absl::Status Expected(std::string_view what) const;

 private:
  absl::Status List(char open, char close, absl::FunctionRef<absl::Status()> read_entry);
  absl::StatusOr<std::string_view> QuotedText();
  absl::Status Spend(size_t bytes);

  std::string_view text_;
  size_t at_ = 0;
  size_t spent_ = 0;
  int depth_ = 0;
};

}  // namespace tensord
