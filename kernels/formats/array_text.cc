#include "kernels/formats/array_text.h"

#include <algorithm>
#include <string>
#include <vector>

#include <absl/strings/str_replace.h>

#include "kernels/core/errors.h"
#include "kernels/core/layout.h"
#include "kernels/formats/number_text.h"

namespace tensord {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

class ArrayParser {
 public:
  ArrayParser(std::string_view text, size_t start, std::optional<DType> dtype)
      : text_(text), at_(start), elements_(dtype) {}

  absl::StatusOr<Tensor> Parse() && {
    absl::Status status = ParseEntry(0);
    if (SkipSpace(); status.ok() && at_ < text_.size()) {
      status =
          Error(Reason::kMalformed, "expected one array, but {} follows it", Quote(RestOfLine()));
    }
    if (!status.ok()) return InContext(Place(), status);
    return std::move(elements_).Finish(shape_);
  }

 private:
  // It recurses to at most kMaxRank.
  absl::Status ParseEntry(size_t depth) {
    const bool is_array = Take('[');
    if (!knows_rank_ && is_array) shape_.push_back(kUnknown);
    knows_rank_ |= !is_array;
    if (shape_.size() > kMaxRank) {
      return Error(Reason::kShape, "an array may be nested at most {} deep", kMaxRank);
    }
    if (!is_array) RETURN_IF_ERROR(ParseElement());
    if (is_array != (depth < shape_.size())) {
      return Error(Reason::kShape, "the array is ragged: it has numbers beside lists");
    }
    return is_array ? ParseEntries(depth) : absl::OkStatus();
  }

  absl::Status ParseEntries(size_t depth) {
    int64_t count = 0;
    for (bool more = true; !Take(']'); more = Take(','), ++count) {
      if (at_ == text_.size()) {
        return Error(Reason::kMalformed,
                     "it ends inside an array; on a command line, one with spaces needs quotes");
      }
      if (!more) return Error(Reason::kMalformed, "expected commas between an array's entries");
      RETURN_IF_ERROR(ParseEntry(depth + 1));
    }
    knows_rank_ = true;
    if (shape_[depth] == kUnknown) shape_[depth] = count;
    if (shape_[depth] == count) return absl::OkStatus();
    return Error(Reason::kShape, "the array is ragged: this list has {}, and the first has {}",
                 Counted(count, "item"), shape_[depth]);
  }

  absl::Status ParseElement() {
    size_t end = at_;
    while (end < text_.size() && text_[end] != ',' && text_[end] != ']' && text_[end] != '[') ++end;
    std::string_view word = Trimmed(text_.substr(at_, end - at_));
    if (word.starts_with('{')) {
      return Error(Reason::kMalformed,
                   "expected an array, such as [[1, 2], [3, 4]], not an object");
    }
    if (word.empty() || word == "null") {
      return Error(Reason::kValue, "element {} is missing; for a missing float, write NaN", count_);
    }
    if (word == "...") {
      return Error(Reason::kValue, "the array has been shortened, and lacks elements");
    }
    if (word.size() > 1 && word.front() == word.back() && (word[0] == '"' || word[0] == '\'')) {
      word = Trimmed(word.substr(1, word.size() - 2));
    }
    absl::Status status = elements_.Add(word);
    if (!status.ok() && word.find_first_of(kSpace) != word.npos && !ParseScalar(word)) {
      return Error(Reason::kValue, "{}; expected numbers with commas between them",
                   std::string(status.message()));
    }
    RETURN_IF_ERROR(status);
    at_ = end;
    ++count_;
    return absl::OkStatus();
  }

  void SkipSpace() { at_ = std::min(text_.find_first_not_of(kSpace, at_), text_.size()); }

  bool Take(char mark) {
    SkipSpace();
    const bool found = at_ < text_.size() && text_[at_] == mark;
    at_ += found ? 1 : 0;
    return found;
  }

  std::string_view RestOfLine() const { return text_.substr(at_, text_.find('\n', at_) - at_); }

  std::string Place() const {
    const std::string_view before = text_.substr(0, at_);
    return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1,
                       at_ - (before.rfind('\n') + 1) + 1);
  }

  static constexpr int64_t kUnknown = -1;

  std::string_view text_;
  size_t at_;
  Shape shape_;
  // The first number, or the first empty list, shows it.
  bool knows_rank_ = false;
  int64_t count_ = 0;
  ElementParser elements_;
};

struct TypeLine {
  TensorType type;
  size_t size;
};

// "float32[2, 3]", perhaps after the name of a graph's output.
std::optional<TypeLine> ParseTypeLine(std::string_view text) {
  const size_t end = text.find('\n');
  if (end == text.npos) return std::nullopt;
  const std::string_view line = text.substr(0, end);
  const size_t bracket = line.rfind('[');
  if (bracket == line.npos) return std::nullopt;
  const size_t start = line.rfind(' ', bracket) + 1;
  const std::optional<DType> dtype = DTypeNamed(line.substr(start, bracket - start));
  if (!dtype) return std::nullopt;
  const absl::StatusOr<Tensor> shape = ArrayParser(line, bracket, DType::kInt64).Parse();
  if (!shape.ok()) return std::nullopt;
  const std::span<const int64_t> extents = shape->values<int64_t>();
  return TypeLine{{*dtype, {extents.begin(), extents.end()}}, end + 1};
}

std::string JsonText(const Tensor& tensor, int64_t index) {
  std::string text = ExactText(tensor, index);
  if (text.ends_with('j')) return '"' + text + '"';
  if (!text.ends_with("nan") && !text.ends_with("inf")) return text;
  return '"' + absl::StrReplaceAll(text, {{"nan", "NaN"}, {"inf", "Infinity"}}) + '"';
}

absl::Status WriteJsonEntry(const Tensor& tensor, size_t axis, int64_t& index, Sink sink) {
  if (axis == tensor.shape().size()) return sink(JsonText(tensor, index++));
  RETURN_IF_ERROR(sink("["));
  for (int64_t i = 0; i < tensor.shape()[axis]; ++i) {
    if (i > 0) RETURN_IF_ERROR(sink(","));
    RETURN_IF_ERROR(WriteJsonEntry(tensor, axis + 1, index, sink));
  }
  return sink("]");
}

class Printer {
 public:
  Printer(const Tensor& tensor, bool shorten)
      : tensor_(tensor),
        strides_(Layout::RowMajor(tensor.shape()).strides),
        shorten_(shorten && tensor.type().count() > kShownWhole) {}

  absl::Status Print(Sink sink) && {
    // The first pass only finds the width.
    RETURN_IF_ERROR(Append(0, 0, [](std::string_view /*line*/) { return absl::OkStatus(); }));
    line_.clear();
    RETURN_IF_ERROR(Append(0, 0, sink));
    return sink(line_ + '\n');
  }

 private:
  static constexpr int64_t kShownWhole = 1000;
  static constexpr int64_t kEdgeItems = 3;
  static constexpr size_t kLineWidth = 100;

  absl::Status Append(size_t axis, int64_t offset, Sink sink) {
    if (axis == strides_.size()) {
      const std::string element = ShortestText(tensor_, offset);
      width_ = std::max(width_, element.size());
      line_.append(strides_.size() > 1 ? width_ - element.size() : 0, ' ').append(element);
      return absl::OkStatus();
    }
    const int64_t extent = tensor_.shape()[axis];
    line_ += '[';
    for (int64_t i = 0; i < extent; ++i) {
      if (i > 0) RETURN_IF_ERROR(Separate(axis, sink));
      if (shorten_ && i == kEdgeItems && extent > 2 * kEdgeItems) {
        line_ += "...";
        i = extent - kEdgeItems - 1;
      } else {
        RETURN_IF_ERROR(Append(axis + 1, offset + i * strides_[axis], sink));
      }
    }
    line_ += ']';
    return absl::OkStatus();
  }

  absl::Status Separate(size_t axis, Sink sink) {
    const size_t inner_axes = strides_.size() - 1 - axis;
    line_ += ',';
    if (inner_axes == 0 && line_.size() + width_ + 2 <= kLineWidth) {
      line_ += ' ';
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(sink(line_.append(inner_axes > 1 ? 2 : 1, '\n')));
    line_.assign(axis + 1, ' ');
    return absl::OkStatus();
  }

  const Tensor& tensor_;
  std::vector<int64_t> strides_;
  bool shorten_;
  size_t width_ = 0;
  std::string line_;
};

}  // namespace

bool LooksLikeArray(std::string_view text) {
  return Trimmed(text).starts_with('[') || Trimmed(text).starts_with('{') || ParseTypeLine(text);
}

absl::StatusOr<Tensor> ParseArray(std::string_view text, std::optional<DType> dtype) {
  const std::optional<TypeLine> printed = ParseTypeLine(text);
  if (!printed) return ArrayParser(text, 0, dtype).Parse();
  const TensorType& type = printed->type;
  if (dtype && dtype != type.dtype) {
    return Error(Reason::kDType, "it holds {}, not {}; the op `cast` converts", NameOf(type.dtype),
                 NameOf(*dtype));
  }
  ASSIGN_OR_RETURN(const Tensor tensor, ArrayParser(text, printed->size, type.dtype).Parse());
  // An empty tensor is printed as [], whatever its shape.
  if (tensor.shape() == type.shape || tensor.bytes().empty()) return tensor.WithShape(type.shape);
  return Error(Reason::kShape, "line 1 says {}, but the array's shape is {}", ToString(type),
               ToString(tensor.shape()));
}

absl::Status WriteJsonArray(const Tensor& tensor, Sink sink) {
  int64_t index = 0;
  return WriteJsonEntry(tensor, 0, index, sink);
}

absl::Status PrintTensor(const Tensor& tensor, bool shorten, Sink sink) {
  RETURN_IF_ERROR(sink(ToString(tensor.type()) + '\n'));
  return PrintElements(tensor, shorten, sink);
}

absl::Status PrintElements(const Tensor& tensor, bool shorten, Sink sink) {
  return tensor.bytes().empty() ? sink("[]\n") : Printer(tensor, shorten).Print(sink);
}

}  // namespace tensord
