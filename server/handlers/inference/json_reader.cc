#include "server/handlers/inference/json_reader.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <nlohmann/json.hpp>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

constexpr int kMaxDepth = 32;
// Of strings and entries, which keeps what is built from them to a few MiB.
constexpr size_t kMaxStructure = 1 << 20;
constexpr size_t kBytesPerEntry = 32;

bool IsInWord(char c) { return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '+'; }

}  // namespace

absl::Status JsonReader::Object(
    absl::FunctionRef<absl::Status(const std::string& key)> read_member) {
  std::set<std::string> keys;
  return List('{', '}', [&] {
    std::string key;
    RETURN_IF_ERROR(String(key));
    if (!keys.insert(key).second) {
      return Error(Reason::kMalformed, "an object has the key {} twice", Quote(key));
    }
    if (!Take(':')) return Expected("a colon");
    return Peek() == 'n' ? Skip() : read_member(key);
  });
}

absl::Status JsonReader::Array(absl::FunctionRef<absl::Status()> read_entry) {
  return List('[', ']', read_entry);
}

absl::Status JsonReader::List(char open, char close, absl::FunctionRef<absl::Status()> read_entry) {
  if (!Take(open)) return Expected(open == '[' ? "an array" : "an object");
  if (Take(close)) return absl::OkStatus();
  if (++depth_ > kMaxDepth) {
    return Error(Reason::kMalformed, "the JSON is nested more than {} deep", kMaxDepth);
  }
  do {
    RETURN_IF_ERROR(Spend(kBytesPerEntry));
    RETURN_IF_ERROR(read_entry());
  } while (Take(','));
  --depth_;
  return Take(close) ? absl::OkStatus() : Expected(fmt::format("a comma or {}", close));
}

absl::Status JsonReader::String(std::string& out) {
  ASSIGN_OR_RETURN(const std::string_view quoted, QuotedText());
  RETURN_IF_ERROR(Spend(quoted.size()));
  const auto value = nlohmann::json::parse(quoted, nullptr, /*allow_exceptions=*/false);
  if (!value.is_string()) {
    at_ -= quoted.size();
    return Expected("a string in UTF-8 with valid escapes");
  }
  out = value.get<std::string>();
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> JsonReader::QuotedText() {
  if (Peek() != '"') return Expected("a string");
  for (size_t end = at_ + 1; end < text_.size(); end += text_[end] == '\\' ? 2 : 1) {
    if (text_[end] != '"') continue;
    const std::string_view quoted = text_.substr(at_, end + 1 - at_);
    at_ = end + 1;
    return quoted;
  }
  return Expected("a string that ends");
}

absl::Status JsonReader::Skip() {
  if (Peek() == '{') return Object([this](const std::string&) { return Skip(); });
  if (Peek() == '[') return Array([this] { return Skip(); });
  if (std::string ignored; Peek() == '"') return String(ignored);
  const std::string_view word = Word();
  double number = 0;
  if (word == "true" || word == "false" || word == "null" ||
      absl::SimpleAtod({word.data(), word.size()}, &number)) {
    return absl::OkStatus();
  }
  at_ -= word.size();
  return Expected("a value");
}

absl::StatusOr<std::string_view> JsonReader::Unparsed() {
  if (Peek() != '[') {
    const std::string_view word = Word();
    if (word.empty()) return Expected("an array");
    return word;
  }
  const size_t begin = at_;
  size_t depth = 0;
  do {
    const auto is_mark = [](char c) { return c == '[' || c == ']' || c == '"'; };
    at_ = std::find_if(text_.begin() + at_, text_.end(), is_mark) - text_.begin();
    if (at_ == text_.size()) return Expected("the end of an array");
    if (text_[at_] == '"') {
      RETURN_IF_ERROR(QuotedText().status());
    } else {
      text_[at_++] == '[' ? ++depth : --depth;
    }
  } while (depth > 0);
  return text_.substr(begin, at_ - begin);
}

std::string_view JsonReader::Word() {
  Peek();
  const size_t begin = at_;
  at_ = std::find_if_not(text_.begin() + at_, text_.end(), IsInWord) - text_.begin();
  return text_.substr(begin, at_ - begin);
}

char JsonReader::Peek() {
  while (at_ < text_.size() && absl::ascii_isspace(text_[at_])) ++at_;
  return at_ < text_.size() ? text_[at_] : '\0';
}

bool JsonReader::Take(char mark) {
  if (Peek() != mark) return false;
  ++at_;
  return true;
}

absl::Status JsonReader::ExpectEnd() {
  Peek();
  return at_ == text_.size() ? absl::OkStatus() : Expected("the end");
}

absl::Status JsonReader::Expected(std::string_view what) const {
  constexpr size_t kShown = 24;
  const std::string_view rest = text_.substr(at_);
  return Error(Reason::kMalformed, "expected {} at byte {} of the JSON, but {}", what, at_,
               rest.empty() ? "it ends" : "found " + Quote(Shorten(rest, kShown)));
}

absl::Status JsonReader::Spend(size_t bytes) {
  spent_ += bytes;
  if (spent_ <= kMaxStructure) return absl::OkStatus();
  return Error(Reason::kLimit, "the JSON has too many entries or too much text outside `data`");
}

}  // namespace tensord
