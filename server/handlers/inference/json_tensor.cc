#include "server/handlers/inference/json_tensor.h"

#include <algorithm>
#include <cfenv>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>

#include "kernels/core/device.h"
#include "kernels/core/errors.h"
#include "server/handlers/inference/json_reader.h"

namespace tensord {
namespace {

// As in -2.2250738585072014e-308.
constexpr size_t kLongestFloat = 24;
constexpr int64_t kBetweenStopChecks = 1 << 14;

double ParseRounding(int mode, std::string_view word) {
  const std::string text(word);
  std::fesetround(mode);
  const double value = std::strtod(text.c_str(), nullptr);
  std::fesetround(FE_TONEAREST);
  return value;
}

// Each of these gives nothing if the word is no number of that type.
template <NativeFloat T>
std::optional<T> Parse(std::string_view word) {
  T value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (word.empty() || end != word.data() + word.size()) return std::nullopt;
  if (error == std::errc()) return value;
  // It is out of range, which is no fault if it is too small.
  const double rounded = ParseRounding(FE_TONEAREST, word);
  return std::abs(rounded) < 1 ? std::optional(static_cast<T>(rounded)) : std::nullopt;
}

template <HalfFloat T>
std::optional<T> Parse(std::string_view word) {
  const std::optional<double> nearest = Parse<double>(word);
  if (!nearest) return std::nullopt;
  double wide = *nearest;
  constexpr double kNudge = 0x1p-50;
  if (CastTo<T>(wide * (1 - kNudge)).bits != CastTo<T>(wide * (1 + kNudge)).bits) {
    // Rounding may have made a tie of it. Of the two doubles around it, the odd one is never a tie.
    const double below = ParseRounding(FE_DOWNWARD, word);
    wide = BitCast<uint64_t>(below) % 2 == 1 ? below : ParseRounding(FE_UPWARD, word);
  }
  const T value = CastTo<T>(wide);
  return std::isinf(Widen(value)) == std::isinf(wide) ? std::optional(value) : std::nullopt;
}

template <Integer T>
std::optional<T> Parse(std::string_view word) {
  if (word.ends_with(".0")) word.remove_suffix(2);
  T value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size()) return std::nullopt;
  return value;
}

template <std::same_as<bool> T>
std::optional<T> Parse(std::string_view word) {
  if (word == "true" || word == "1") return true;
  if (word == "false" || word == "0") return false;
  return std::nullopt;
}

// Stores the element at `index`, unless the word is no such number.
using Store = bool (*)(std::string_view word, Buffer& elements, int64_t index);

Store StoreFor(DType dtype) {
  return Visit(dtype, []<class T>(T) -> Store {
    return [](std::string_view word, Buffer& elements, int64_t index) {
      std::optional<T> value;
      if constexpr (!ComplexFloat<T>) value = Parse<T>(word);
      if (value) reinterpret_cast<T*>(elements.data())[index] = *value;
      return value.has_value();
    };
  });
}

class ElementReader {
 public:
  ElementReader(std::string_view text, const TensorType& type, Buffer& elements,
                const std::stop_token& stop)
      : json_(text), type_(type), elements_(elements), stop_(stop) {}

  absl::Status Read() {
    JsonReader ahead = json_;
    const bool is_array = ahead.Take('[');
    if (!is_array && type_.count() == 1) return ReadElement();
    const bool is_nested = is_array && ahead.Peek() == '[';
    return ReadArray(is_nested && !type_.shape.empty() ? type_.shape : Shape{type_.count()});
  }

 private:
  // It recurses to at most kMaxRank.
  absl::Status ReadArray(std::span<const int64_t> shape) {
    if (!json_.Take('[')) return Misshapen();
    for (int64_t i = 0; i < shape[0]; ++i) {
      if (i > 0 && !json_.Take(',')) return Misshapen();
      RETURN_IF_ERROR(shape.size() > 1 ? ReadArray(shape.subspan(1)) : ReadElement());
    }
    return json_.Take(']') ? absl::OkStatus() : Misshapen();
  }

  absl::Status ReadElement() {
    if (count_ % kBetweenStopChecks == 0) RETURN_IF_ERROR(CheckNotStopped(stop_));
    const bool is_quoted = json_.Take('"');
    const std::string_view word = json_.Word();
    if (is_quoted ? !json_.Take('"') : word.empty()) return Misshapen();
    if (!store_(word, elements_, count_)) {
      return Error(Reason::kValue, "element {} is {}, which {} cannot hold", count_, Quote(word),
                   NameOf(type_.dtype));
    }
    ++count_;
    return absl::OkStatus();
  }

  absl::Status Misshapen() const {
    return Error(Reason::kMalformed,
                 "`data` must be an array of numbers that is flat or is nested as {}, but differs "
                 "after {}",
                 ToString(type_.shape), Counted(count_, "element"));
  }

  JsonReader json_;
  const TensorType& type_;
  Buffer& elements_;
  const std::stop_token& stop_;
  Store store_ = StoreFor(type_.dtype);
  int64_t count_ = 0;
};

char* Put(std::string_view text, char* out) { return std::ranges::copy(text, out).out; }

char* WriteFloat(double value, char* out) {
  if (std::isnan(value)) return Put(std::signbit(value) ? R"("-NaN")" : R"("NaN")", out);
  if (std::isinf(value)) return Put(value < 0 ? R"("-Infinity")" : R"("Infinity")", out);
  char* const end = std::to_chars(out, out + kLongestFloat, value).ptr;
  // A reader would take -0 for an integer, and drop its sign.
  const bool looks_whole = std::none_of(out, end, [](char c) { return c == '.' || c == 'e'; });
  return looks_whole ? Put(".0", end) : end;
}

template <class T>
constexpr size_t LongestText() {
  if constexpr (kSame<T, bool>) return std::string_view("false").size();
  if constexpr (Integer<T>) return std::numeric_limits<T>::digits10 + 2;
  return kLongestFloat + 1;  // A negative number of 22 digits, with ".0".
}

template <class T>
char* WriteElement(T value, char* out) {
  if constexpr (kSame<T, bool>) {
    return Put(value ? "true" : "false", out);
  } else if constexpr (Integer<T>) {
    return std::to_chars(out, out + LongestText<T>(), value).ptr;
  } else {
    return WriteFloat(CastTo<double>(value), out);
  }
}

}  // namespace

absl::Status CheckJsonCount(std::string_view text, const TensorType& type) {
  const bool is_empty = text.find_first_not_of("[], \t\r\n") == text.npos;
  const int64_t came = is_empty ? 0 : std::ranges::count(text, ',') + 1;
  if (came == type.count()) return absl::OkStatus();
  return Error(Reason::kMalformed, "{} needs {}, but {} came", ToString(type),
               Counted(type.count(), "value"), came);
}

absl::Status ReadJsonElements(std::string_view text, const TensorType& type, Buffer& elements,
                              const std::stop_token& stop) {
  return ElementReader(text, type, elements, stop).Read();
}

size_t MostJsonBytes(const TensorType& type) {
  const size_t longest = Visit(type.dtype, []<class T>(T) { return LongestText<T>(); });
  return 2 + (longest + 1) * type.count();
}

absl::StatusOr<size_t> WriteJsonElements(const Tensor& tensor, Buffer& text,
                                         const std::stop_token& stop) {
  char* const begin = reinterpret_cast<char*>(text.data());
  char* out = Put("[", begin);
  const auto write_all = [&]<class T>(T) {
    const std::span<const T> values = tensor.values<T>();
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (i % kBetweenStopChecks == 0) RETURN_IF_ERROR(CheckNotStopped(stop));
      if (i > 0) *out++ = ',';
      out = WriteElement(values[i], out);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Visit(tensor.dtype(), write_all));
  return Put("]", out) - begin;
}

}  // namespace tensord
