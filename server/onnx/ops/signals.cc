// Fourier transforms and their windows. A last axis holds the one or two parts of each number.
#include <cmath>
#include <numbers>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

Array Joined(const Array& parts) {
  const Array x = Widen(parts);
  return Extent(x, -1) == 1 ? At(x, -1, 0) : Do("make_complex", {At(x, -1, 0), At(x, -1, 1)});
}

Array InParts(const Array& x, DType dtype) {
  return Cast(IsComplex(x.dtype()) ? Stack({Do("real", x), Do("imag", x)}, -1) : Unsqueeze(x, -1),
              dtype);
}

Arrays Dft(const Node& n) {
  const int64_t given = n[2].given() ? ReadInt(n[2]) : n.Int("axis", n.opset() < 20 ? 1 : -2);
  Attributes attributes{{"axis", AxisOf(given, n[0].rank())}};
  if (n[1].given()) attributes.emplace("n", ReadInt(n[1]));
  const std::string op =
      fmt::format("{}{}fft", n.Flag("inverse") ? "i" : "", n.Flag("onesided") ? "r" : "");
  return InParts(Do(op, Joined(n[0]), std::move(attributes)), n[0].dtype());
}

Arrays Stft(const Node& n) {
  const Array signal = n[0].rank() == 2 ? Widen(n[0]) : Joined(n[0]);
  RequireRank(signal, 2, 2);
  const int64_t length = Extent(signal, 1);
  const int64_t step = CheckedSize("frame_step", ReadInt(n[1]), 1);
  const int64_t frame = CheckedSize("frame_length",
                                    n[3].given()   ? ReadInt(n[3])
                                    : n[2].given() ? n[2].count()
                                                   : length,
                                    1);
  if (frame > length)
    Fail(Reason::kShape, "a frame of {} is longer than the signal of {}", frame, length);
  const Array frames = Do("as_strided", signal,
                          {{"shape", {Extent(signal, 0), (length - frame) / step + 1, frame}},
                           {"strides", {length, step, 1}}});
  return InParts(
      Do(n.Flag("onesided", true) ? "rfft" : "fft", n[2].given() ? frames * n[2] : frames),
      n[0].dtype());
}

// The sum of each coefficient times cos(2 pi k i / period).
Array Cosines(const Node& n, const Floats& coefficients) {
  const int64_t size = CheckedSize("size", ReadInt(n[0]), 0);
  const Array angle = n.Counting(size, DType::kFloat64) * (2 * std::numbers::pi) /
                      (n.Flag("periodic", true) ? size : size - 1);
  Array sum = coefficients[0];
  for (size_t k = 1; k < coefficients.size(); ++k)
    sum = sum + coefficients[k] * Do("cos", angle * k);
  return Cast(sum, n.DTypeOr("output_datatype", DType::kFloat32));
}

Arrays HannWindow(const Node& n) { return Cosines(n, {0.5, -0.5}); }
Arrays BlackmanWindow(const Node& n) { return Cosines(n, {0.42, -0.5, 0.08}); }

Arrays HammingWindow(const Node& n) {
  if (n.opset() < 29) return Cosines(n, {25.0 / 46, -21.0 / 46});
  return Cosines(n, {n.Float("alpha", 0.54), -n.Float("beta", 0.46)});
}

// Each band is a triangle between whole bins, which are evenly spaced in mels.
Arrays MelWeightMatrix(const Node& n) {
  const int64_t bands = CheckedSize("num_mel_bins", ReadInt(n[0]), 0);
  const int64_t length = CheckedSize("dft_length", ReadInt(n[1]), 0);
  const double low = std::log1p(ReadFloat(n[3]) / 700);
  const double step = (std::log1p(ReadFloat(n[4]) / 700) - low) / static_cast<double>(bands + 2);
  const Array hertz = 700 * Do("expm1", n.Counting(bands + 2, DType::kFloat64) * step + low);
  const Array edges = Do("floor", hertz * (length + 1) / ReadFloat(n[2]));
  const Array centre = Slice(edges, 0, 1, bands + 1);
  const Array bin = Unsqueeze(n.Counting(length / 2 + 1, DType::kFloat64), 1);
  const Array end =
      Where(Less(bin, centre), Slice(edges, 0, 0, bands), Slice(edges, 0, 2, bands + 2));
  const Array weights = Maximum(1 - Do("abs", (bin - centre) / (end - centre)), 0);
  return Cast(Where(Equal(bin, centre), 1, weights), n.DTypeOr("output_datatype", DType::kFloat32));
}

}  // namespace

Operators SignalOperators() {
  return {
      {"BlackmanWindow", BlackmanWindow, "output_datatype=dtype periodic"},
      {"DFT", Dft, "axis inverse onesided"},
      {"HammingWindow", HammingWindow, "alpha beta output_datatype=dtype periodic"},
      {"HannWindow", HannWindow, "output_datatype=dtype periodic"},
      {"MelWeightMatrix", MelWeightMatrix, "output_datatype=dtype"},
      {"STFT", Stft, "onesided"},
  };
}

}  // namespace tensord::onnx
