// Integers that stand for floats, and integers packed into bits.
#include <algorithm>
#include <bit>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"
#include "server/onnx/ops/windows.h"

namespace tensord::onnx {
namespace {

// A scale or a zero point for all of `x`, for each slice along `axis`, or for each block of those.
Array Spread(const Array& parameter, const Array& x, int64_t axis, int64_t block = 0) {
  if (!parameter.given()) return parameter;
  if (block > 0) {
    return Slice(Do("repeat", {parameter, block}, {{"axis", axis}}), axis, 0, Extent(x, axis));
  }
  if (parameter.count() == 1) return Reshape(parameter, {});
  return parameter.rank() == 1 ? Along(parameter, axis, x.rank()) : parameter;
}

// The cast saturates.
Array Quantized(const Array& scaled, const Array& zero, DType dtype) {
  const Array whole = Do("round", Widen(scaled));
  return Cast(zero.given() ? whole + Cast(zero, whole.dtype()) : whole, dtype);
}

bool IsZero(const Array& zero) {
  if (!zero.given()) return true;
  return zero.known() != nullptr && std::ranges::count(ReadInts(zero), 0) == zero.count();
}

// In `dtype`, unless there is nothing to subtract.
Array Centred(const Array& x, const Array& zero, DType dtype) {
  return IsZero(zero) ? x : Cast(x, dtype) - Cast(zero, dtype);
}

Arrays QuantizeLinear(const Node& n) {
  const auto spread = [&](const Array& any) {
    return Spread(any, n[0], n.Int("axis", 1), n.Int("block_size", 0));
  };
  const DType precision = n.DTypeOr("precision", n[1].dtype());
  return Quantized(Cast(n[0], precision) / Cast(spread(n[1]), precision), spread(n[2]),
                   n.DTypeOr("output_dtype", n[2].given() ? n[2].dtype() : DType::kUint8));
}

Arrays DequantizeLinear(const Node& n) {
  const auto spread = [&](const Array& any) {
    return Spread(any, n[0], n.Int("axis", 1), n.Int("block_size", 0));
  };
  const Array x = Cast(Centred(n[0], spread(n[2]), DType::kInt32), DType::kFloat32);
  return Cast(x * spread(n[1]), n.DTypeOr("output_dtype", n[1].dtype()));
}

Arrays DynamicQuantizeLinear(const Node& n) {
  const Array x = n[0].count() == 0 ? n.Full({}, 0, n[0].dtype()) : n[0];
  const Array least = Minimum(Do("min", x), 0);
  const Array range = Maximum(Do("max", x), 0) - least;
  const Array scale = Where(Equal(range, 0), 1, range / 255);
  const Array zero = Quantized(-least / scale, {}, DType::kUint8);
  return {Quantized(n[0] / scale, zero, DType::kUint8), scale, zero};
}

// The right operand is most likely a weight, so it is multiplied as it is stored.
Array IntegerProduct(const Array& a, const Array& a_zero, const Array& b, const Array& b_zero) {
  const Array left = Centred(a, Spread(a_zero, a, -2), DType::kInt16);
  const Attributes wide{{"dtype", DType::kInt32}};
  const Array zero = Spread(b_zero, b, -1);
  if (IsZero(zero) || a.rank() == 1 || b.rank() == 1) {
    return Do("matmul", {left, Centred(b, zero, DType::kInt16)}, wide);
  }
  return Do("matmul", {left, b}, wide) -
         Sum(Cast(left, DType::kInt32), {-1}, true) * Cast(zero, DType::kInt32);
}

Arrays MatMulInteger(const Node& n) { return IntegerProduct(n[0], n[2], n[1], n[3]); }

Arrays QLinearMatMul(const Node& n) {
  const Array sums = Cast(IntegerProduct(n[0], n[2], n[3], n[5]), DType::kFloat32);
  const Array scale =
      Widen(Spread(n[1], n[0], -2)) * Spread(n[4], n[3], -1) / Spread(n[6], sums, -2);
  return Quantized(sums * scale, Spread(n[7], sums, -2), n[7].dtype());
}

// In floats that hold every sum exactly, since their products are much the faster.
Array IntegerConvolution(const Node& n, const Array& x, const Array& x_zero, const Array& weight,
                         const Array& weight_zero) {
  constexpr int64_t kExactTerms = (1 << 24) / (255 * 255);
  const bool is_short = weight.count() / kExactTerms < Extent(weight, 0);
  const DType dtype = is_short ? DType::kFloat32 : DType::kFloat64;
  return Cast(Convolve(n, Cast(Centred(x, Spread(x_zero, x, 1), dtype), dtype),
                       Centred(weight, Spread(weight_zero, weight, 0), dtype), {}),
              DType::kInt32);
}

Arrays ConvInteger(const Node& n) { return IntegerConvolution(n, n[0], n[2], n[1], n[3]); }

Arrays QLinearConv(const Node& n) {
  Array sums = IntegerConvolution(n, n[0], n[2], n[3], n[5]);
  const auto spread = [&](size_t input) { return Spread(n[input], sums, 1); };
  if (n[8].given()) sums = sums + spread(8);
  return Quantized(Cast(sums, DType::kFloat32) * (spread(1) * spread(4) / spread(6)), spread(7),
                   n[7].dtype());
}

// Groups of digits are numbers, whose bits follow each other in words.
struct Packing {
  explicit Packing(const Node& n)
      : radix(n.Has("bits") ? int64_t{1} << std::min<int64_t>(n.Count("bits"), 8)
                            : CheckedSize("radix", n.Int("radix"), 2)),
        group(n.Has("bits") ? 1 : n.Count("group_size")) {
    int64_t numbers = 1;
    for (int64_t digit = 0; digit < group; ++digit) {
      powers.push_back(numbers);
      if (__builtin_mul_overflow(numbers, radix, &numbers)) {
        Fail(Reason::kValue, "radix to the power of group_size must fit in int64");
      }
    }
    bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
  }

  int64_t radix;
  int64_t group;
  Ints powers;
  int64_t bits;
};

// The last axis, filled up with zeros, as rows of `size`.
Array InRows(const Array& x, int64_t size) {
  Ints widths(2 * x.rank());
  const int64_t rows = DivideRoundingUp(Extent(x, -1), size);
  widths.back() = rows * size - Extent(x, -1);
  Shape shape = x.shape();
  shape.back() = rows;
  shape.push_back(size);
  return Reshape(Pad(x, widths), shape);
}

// Along the last axis, numbers of `from` bits as numbers of `to` bits, the lowest first.
Array Regrouped(const Node& n, const Array& x, int64_t from, int64_t to) {
  const Array bits =
      Cast(Do("bitwise_right_shift", {Unsqueeze(x, -1), n.Counting(from)}) & 1, DType::kUint8);
  return Sum(Do("bitwise_left_shift",
                {InRows(Merged(bits, x.rank() - 1, x.rank() + 1), to), n.Counting(to)}),
             {-1});
}

Arrays Pack(const Node& n) {
  const Packing packing(n);
  const int64_t axis = n.Int("axis", -1);
  const DType word = n.DTypeOr("output_type", DType::kUint8);
  const Array numbers =
      Sum(InRows(MoveAxis(n[0], axis, -1), packing.group) * n.Constant(packing.powers), {-1});
  return MoveAxis(
      Cast(Regrouped(n, numbers, packing.bits, 8 * static_cast<int64_t>(SizeOf(word))), word), -1,
      axis);
}

Arrays Unpack(const Node& n) {
  const Packing packing(n);
  const int64_t axis = n.Int("axis", -1);
  const Array numbers = Regrouped(n, MoveAxis(n[0], axis, -1),
                                  8 * static_cast<int64_t>(SizeOf(n[0].dtype())), packing.bits);
  const Array digits =
      Do("remainder",
         {Do("floor_divide", {Unsqueeze(numbers, -1), n.Constant(packing.powers)}), packing.radix});
  const Array codes = Slice(Merged(digits, n[0].rank() - 1, n[0].rank() + 1), -1, 0, ReadInt(n[1]));
  return MoveAxis(Cast(codes, DType::kUint8), -1, axis);
}

}  // namespace

Operators QuantizationOperators() {
  return {
      {"ConvInteger", ConvInteger, kConvolutionAttributes},
      {"DequantizeLinear", DequantizeLinear, "axis block_size output_dtype=dtype"},
      {"DynamicQuantizeLinear", DynamicQuantizeLinear},
      {"MatMulInteger", MatMulInteger},
      {"Pack", Pack, "axis bits group_size output_type=dtype radix"},
      {"QLinearConv", QLinearConv, kConvolutionAttributes},
      {"QLinearMatMul", QLinearMatMul},
      {"QuantizeLinear", QuantizeLinear,
       "axis block_size output_dtype=dtype precision=dtype saturate"},
      {"Unpack", Unpack, "axis bits group_size radix"},
  };
}

}  // namespace tensord::onnx
