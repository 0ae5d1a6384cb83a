#include "client/cli/format.h"

#include <algorithm>
#include <vector>

#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include "kernels/core/layout.h"
#include "kernels/core/memory.h"

namespace tensord {
namespace {

constexpr int64_t kShownWhole = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 100;

template <class T>
std::string FormatElement(T x) {
  if constexpr (ComplexFloat<T>) {
    const std::string im = FormatElement(x.im);
    return fmt::format("{}{}{}j", FormatElement(x.re), im.starts_with('-') ? "" : "+", im);
  } else if constexpr (HalfFloat<T>) {
    const float wide = Widen(x);
    if (std::isnan(wide) || wide == std::trunc(wide)) return FormatElement(wide);
    for (int digits = 1;; ++digits) {
      const double rounded = std::stod(fmt::format("{:.{}g}", wide, digits));
      if (CastTo<T>(rounded).bits == x.bits) return FormatElement(rounded);
    }
  } else if constexpr (NativeFloat<T>) {
    return std::isnan(x) ? "nan" : fmt::format("{}", x);
  } else {
    return fmt::format("{}", x);
  }
}

class Printer {
 public:
  explicit Printer(const Tensor& tensor)
      : tensor_(tensor),
        strides_(Layout::RowMajor(tensor.shape()).strides),
        shorten_(tensor.type().count() > kShownWhole) {}

  std::string Print() && {
    Append(0, 0);  // Only to find the width.
    text_.clear();
    line_start_ = 0;
    Append(0, 0);
    return std::move(text_);
  }

 private:
  void Append(size_t axis, int64_t offset) {
    if (axis == strides_.size()) return AppendElement(offset);
    const int64_t extent = tensor_.shape()[axis];
    text_ += '[';
    for (int64_t i = 0; i < extent; ++i) {
      if (i > 0) Separate(axis);
      if (shorten_ && i == kEdgeItems && extent > 2 * kEdgeItems) {
        text_ += "...";
        i = extent - kEdgeItems - 1;
      } else {
        Append(axis + 1, offset + i * strides_[axis]);
      }
    }
    text_ += ']';
  }

  void AppendElement(int64_t offset) {
    const std::string element = Visit(
        tensor_.dtype(), [&]<class T>(T) { return FormatElement(tensor_.values<T>()[offset]); });
    width_ = std::max(width_, element.size());
    text_.append(strides_.size() > 1 ? width_ - element.size() : 0, ' ').append(element);
  }

  void Separate(size_t axis) {
    const size_t inner_axes = strides_.size() - 1 - axis;
    text_ += ',';
    if (inner_axes == 0 && text_.size() - line_start_ + width_ + 2 <= kLineWidth) {
      text_ += ' ';
      return;
    }
    text_.append(inner_axes > 1 ? 2 : 1, '\n');
    line_start_ = text_.size();
    text_.append(axis + 1, ' ');
  }

  const Tensor& tensor_;
  std::vector<int64_t> strides_;
  bool shorten_;
  size_t width_ = 0;
  size_t line_start_ = 0;
  std::string text_;
};

}  // namespace

std::string Format(const Tensor& tensor) {
  const bool empty = tensor.type().count() == 0;
  return fmt::format("{}\n{}\n", ToString(tensor.type()), empty ? "[]" : Printer(tensor).Print());
}

std::string Format(const RemoteTensor& tensor) {
  std::string line =
      fmt::format("@{}: {} on {}, {}\n", absl::Utf8SafeCHexEscape(tensor.name),
                  ToString(tensor.type), tensor.device, FormatBytes(tensor.type.bytes()));
  if (!tensor.content) return line;
  const std::string content = Format(*tensor.content);
  return line + content.substr(content.find('\n') + 1);
}

}  // namespace tensord
