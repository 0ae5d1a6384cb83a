#include "kernels/formats/number_text.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// From here on, float64 skips integers.
constexpr double kExactIntegers = 0x1p53;

bool LooksLikeInteger(std::string_view text) {
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// For float32 it rounds once, which by way of a double would be twice.
bool ParseReal(absl::string_view text, bool is_float32, double& value) {
  if (absl::StrContains(text, 'x') || absl::StrContains(text, 'X')) return false;  // Hex.
  if (!is_float32) return absl::SimpleAtod(text, &value);
  float narrow = 0;
  const bool parsed = absl::SimpleAtof(text, &narrow);
  value = narrow;
  return parsed;
}

// "0.5", "2j", "1+2j" or "(1-2e-3j)"
std::optional<Scalar> ParseInexact(absl::string_view text, bool is_float32) {
  double re = 0;
  double im = 0;
  if (ParseReal(text, is_float32, re)) return re;
  if (absl::ConsumePrefix(&text, "(") && !absl::ConsumeSuffix(&text, ")")) return std::nullopt;
  if (!absl::ConsumeSuffix(&text, "j")) return std::nullopt;
  if (ParseReal(text, is_float32, im)) return std::complex(0.0, im);
  size_t sign = text.find_last_of("+-");
  if (sign != text.npos && sign > 1 && absl::ascii_tolower(text[sign - 1]) == 'e') {
    sign = text.find_last_of("+-", sign - 1);
  }
  if (sign == text.npos || !ParseReal(text.substr(0, sign), is_float32, re)) return std::nullopt;
  const std::string rest =
      text[sign] + std::string(absl::StripAsciiWhitespace(text.substr(sign + 1)));
  if (!ParseReal(rest, is_float32, im)) return std::nullopt;
  return std::complex(re, im);
}

absl::Status NoNumber(std::string_view text) {
  if (!LooksLikeInteger(text)) return Error(Reason::kValue, "{} is not a number", Quote(text));
  return Error(Reason::kValue, "{} is past the 64-bit integers; to round it, put float64: in front",
               Quote(text));
}

// `element` is of `dtype`, and may have any alignment.
template <class Visitor>
auto VisitElement(DType dtype, const std::byte* element, const Visitor& visitor) {
  return Visit(dtype, [&]<class T>(T x) {
    std::memcpy(&x, element, sizeof x);
    return visitor(x);
  });
}

Scalar ScalarAt(DType dtype, const std::byte* element) {
  return VisitElement(dtype, element, []<class T>(T x) -> Scalar {
    if constexpr (ComplexFloat<T>) {
      return std::complex<double>(x.re, x.im);
    } else if constexpr (HalfFloat<T>) {
      return Widen(x);
    } else {
      return x;
    }
  });
}

// Whether a finite number has become an infinite element.
bool Overflowed(std::string_view text, DType dtype, const std::byte* element) {
  const auto x = VisitElement(dtype, element, [](auto x) { return CastTo<Complex128>(x); });
  const int infinite = (std::isinf(x.re) ? 1 : 0) + (std::isinf(x.im) ? 1 : 0);
  // Only "inf" and "infinity" have an f.
  return infinite > 0 && infinite > std::ranges::count(text, 'f') + std::ranges::count(text, 'F');
}

bool FitsFloat64(const Scalar& number) {
  const auto fits = []<class T>(T x) {
    if constexpr (Integer<T>) return static_cast<long double>(x) == static_cast<double>(x);
    return true;
  };
  return std::visit(fits, number.number());
}

template <class T>
std::string Shortest(T x) {
  if constexpr (HalfFloat<T>) {
    const float wide = Widen(x);
    if (std::isnan(wide) || wide == std::trunc(wide)) return Shortest(wide);
    for (int digits = 1;; ++digits) {
      const double rounded = std::stod(fmt::format("{:.{}g}", wide, digits));
      if (CastTo<T>(rounded).bits == x.bits) return Shortest(rounded);
    }
  } else {
    return fmt::to_string(x);
  }
}

template <class T>
std::string Exact(T x) {
  if constexpr (HalfFloat<T> || NativeFloat<T>) {
    const std::string text = fmt::to_string(CastTo<double>(x));
    return LooksLikeInteger(text) ? text + ".0" : text;
  } else {
    return fmt::to_string(x);
  }
}

template <class Real>
std::string ElementText(const Tensor& tensor, int64_t index, const Real& real) {
  const std::byte* element = tensor.bytes().data() + index * SizeOf(tensor.dtype());
  return VisitElement(tensor.dtype(), element, [&]<class T>(T x) {
    if constexpr (ComplexFloat<T>) {
      return real(x.re) + (std::signbit(x.im) ? "" : "+") + real(x.im) + 'j';
    } else {
      return real(x);
    }
  });
}

}  // namespace

std::string_view Trimmed(std::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace({text.data(), text.size()});
  return {trimmed.data(), trimmed.size()};
}

std::optional<Scalar> ParseScalar(std::string_view text) {
  text = Trimmed(text);
  const absl::string_view word(text.data(), text.size());
  if (absl::EqualsIgnoreCase(word, "true")) return true;
  if (absl::EqualsIgnoreCase(word, "false")) return false;
  if (text == "-0" || !LooksLikeInteger(text)) return ParseInexact(word, /*is_float32=*/false);
  if (int64_t value = 0; absl::SimpleAtoi(word, &value)) return value;
  if (uint64_t value = 0; absl::SimpleAtoi(word, &value)) return value;
  return std::nullopt;
}

absl::Status ElementParser::Add(std::string_view text) {
  const bool wants_float32 = is_given_ && PartOf(dtype_) == DType::kFloat32;
  std::optional<Scalar> number;
  if (is_given_ && IsInexact(dtype_))
    number = ParseInexact({text.data(), text.size()}, wants_float32);
  if (!number) number = ParseScalar(text);
  if (!number) return NoNumber(text);
  if (!is_given_) RETURN_IF_ERROR(MakeRoomFor(*number));
  const auto* real = std::get_if<double>(&number->number());
  if (IsInteger(dtype_) && real != nullptr && std::isfinite(*real) &&
      std::abs(*real) >= kExactIntegers) {
    return Error(Reason::kValue, "{} is a float, and too large to stand for one integer",
                 Quote(text));
  }
  RETURN_IF_ERROR(Append(*number));
  if (!Overflowed(text, dtype_, &*(bytes_.end() - SizeOf(dtype_)))) return absl::OkStatus();
  return Error(Reason::kValue, "{} does not fit in {}", Quote(text), NameOf(dtype_));
}

// Widens what has been gathered, which happens at most four times.
absl::Status ElementParser::MakeRoomFor(const Scalar& number) {
  const auto* integer = std::get_if<int64_t>(&number.number());
  has_negative_ |= integer != nullptr && *integer < 0;
  DType wider = std::max(dtype_, number.default_dtype());
  if (wider == DType::kUint64 && has_negative_) wider = DType::kFloat64;
  if (wider == dtype_) return absl::OkStatus();
  const DType narrow = std::exchange(dtype_, wider);
  const std::vector<std::byte> old = std::exchange(bytes_, {});
  for (size_t i = 0; i < old.size(); i += SizeOf(narrow)) {
    RETURN_IF_ERROR(Append(ScalarAt(narrow, &old[i])));
  }
  return absl::OkStatus();
}

absl::Status ElementParser::Append(const Scalar& number) {
  if (!is_given_ && IsInexact(dtype_) && !FitsFloat64(number)) {
    return Error(Reason::kValue,
                 "these numbers need {0}, which cannot hold the integer {1}; to round it, put {0}: "
                 "in front",
                 NameOf(dtype_), ToString(number));
  }
  const size_t end = bytes_.size();
  bytes_.resize(end + SizeOf(dtype_));
  return number.Store(dtype_, &bytes_[end]);
}

absl::StatusOr<Tensor> ElementParser::Finish(Shape shape) && {
  RETURN_IF_ERROR(CheckShape(shape));
  TensorType type{is_given_ || !bytes_.empty() ? dtype_ : DType::kFloat64, std::move(shape)};
  RETURN_IF_ERROR(CheckByteCount(type, bytes_.size()));
  if (bytes_.empty()) return Tensor(std::move(type), Buffer::OnHeap(0));
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes_));
  return Tensor(std::move(type), std::make_shared<Buffer>(owner->data(), owner->size(),
                                                          Buffer::Place::kHeap, [owner] {}));
}

std::string ShortestText(const Tensor& tensor, int64_t index) {
  return ElementText(tensor, index, [](auto x) { return Shortest(x); });
}

std::string ExactText(const Tensor& tensor, int64_t index) {
  return ElementText(tensor, index, [](auto x) { return Exact(x); });
}

}  // namespace tensord
