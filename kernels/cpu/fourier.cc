// Fourier transforms of any length, real or complex, on top of those in sweeps.h.
//
// A real signal of even length is transformed as a complex one of half the length. A length with a
// large prime factor becomes a convolution of a smooth length, by Bluestein's method. The lines go
// through all these steps a slab at a time. Each thread takes small slabs of its own, and all share
// a large one.
#include <bit>
#include <optional>

#include <absl/numeric/int128.h>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/sweeps.h"

namespace tensord::cpu {
namespace {

// The elements of a line that a step other than a sweep takes at once.
constexpr int64_t kPiece = 2048;

// The least multiple of 16 from `least` on that has no prime factor above 5.
int64_t SmoothLengthFrom(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t fives = 16; fives < 5 * least; fives *= 5) {
    for (int64_t start = fives; start < 5 * least; start *= 3) {
      best =
          std::min<int64_t>(best, start * std::bit_ceil<uint64_t>(DivideRoundingUp(least, start)));
    }
  }
  return best;
}

// The choices. It holds no tables, which each run makes anew.
struct Recipe {
  Recipe(const Fourier& fourier, const Shape& shape, int64_t number_size)
      : inverse(fourier.inverse),
        real(fourier.signal == Fourier::Signal::kReal),
        halved(real && fourier.length % 2 == 0),
        length(fourier.length / (halved ? 2 : 1)),
        padded(SweepLengths(length).empty() ? SmoothLengthFrom(2 * length - 1) : length),
        outer(shape[0]),
        inner(shape[2]) {
    const int64_t line_bytes = padded * number_size;
    const auto lines_in = [&](int64_t bytes) {
      return static_cast<int64_t>(std::bit_floor<uint64_t>(bytes / line_bytes));
    };
    // A band is full, and memory is read in whole cache lines.
    const int64_t least = SweepLengths(padded).size() == 1
                              ? BandRowBytes(padded, inner > 1 && !convolves()) / number_size
                              : std::min(inner, (convolves() ? 1 : 4) * kCacheLine / number_size);
    shared = least * line_bytes > 1 << 20;
    const int64_t lines = std::max(least, lines_in(shared ? 8 << 20 : 64 << 10));
    slab_inner = std::min(inner, lines);
    slab_outer = std::min(outer, lines / slab_inner);
    const int64_t buffers = convolves() || (real && !halved) ? 2 : (real && inverse ? 1 : 0);
    buffer_bytes = buffers * slab_outer * slab_inner * line_bytes;

    const auto reserve = [&](size_t bytes) {
      return std::exchange(workspace_bytes,
                           workspace_bytes + DivideRoundingUp(bytes, kCacheLine) * kCacheLine);
    };
    roots_at = reserve(Roots::Bytes(padded));
    half_roots_at = reserve(halved || convolves() ? Roots::Bytes(2 * length) : 0);
    chirp_at = reserve(convolves() ? length * number_size : 0);
    filter_at = reserve(convolves() ? line_bytes : 0);
    buffers_at = reserve(shared ? buffer_bytes : (convolves() ? line_bytes : 0));
  }

  bool convolves() const { return padded != length; }

  bool inverse;
  bool real;
  bool halved;
  // Of the complex transform, and of those that the sweeps make.
  int64_t length;
  int64_t padded;
  int64_t outer;
  int64_t inner;
  // Whether all threads work on one slab, and the extents of a whole one.
  bool shared;
  int64_t slab_outer;
  int64_t slab_inner;
  // What a slab needs between its steps.
  size_t buffer_bytes;
  // Places in the workspace.
  size_t roots_at;
  size_t half_roots_at;
  size_t chirp_at;
  size_t filter_at;
  size_t buffers_at;
  size_t workspace_bytes = 0;
};

// Calls `body(line, start, count)` for pieces that cover `length` elements of each line.
template <class Body>
void ForEachPiece(const Slab& slab, int64_t length, const Body& body) {
  const int64_t pieces = DivideRoundingUp(length, kPiece);
  slab.Share(slab.lines() * pieces, 4 * std::min(length, kPiece), [&](int64_t first, int64_t n) {
    for (int64_t line = first / pieces, start = first % pieces * kPiece; n-- > 0;) {
      body(line, start, std::min(kPiece, length - start));
      if ((start += kPiece) >= length) start = 0, ++line;
    }
  });
}

// Between lines that lie side by side and lines that are rows.
template <class Number>
void Turn(const Slab& slab, int64_t length, Lines<Number> from, Lines<Number> to) {
  ForEachPiece({slab.outer, 1, slab.threads}, length, [&](int64_t o, int64_t start, int64_t count) {
    for (int64_t j = start; j < start + count; j += 8) {
      const int64_t end = std::min(j + 8, start + count);
      for (int64_t i = 0; i < slab.inner; ++i) {
        for (int64_t k = j; k < end; ++k) *to.At(o, k, i) = *from.At(o, k, i);
      }
    }
  });
}

// One run.
template <class T>
class Transform {
 public:
  Transform(const Recipe& recipe, const FourierLoops<T>& loops, const Launch& launch)
      : recipe_(recipe),
        loops_(loops),
        launch_(launch),
        length_(recipe.length),
        workspace_(launch.addresses.workspace),
        sweeps_(recipe.padded, loops, workspace_ + recipe.roots_at),
        chirp_(reinterpret_cast<Number*>(workspace_ + recipe.chirp_at)),
        filter_(reinterpret_cast<Number*>(workspace_ + recipe.filter_at)) {
    if (recipe.halved || recipe.convolves()) {
      half_roots_.emplace(2 * length_, workspace_ + recipe.half_roots_at);
    }
    if (recipe.halved) powers_.resize(std::min(kPiece, length_ / 2 + 1));
    for (size_t k = 0; k < powers_.size(); ++k) powers_[k] = HalfRoot(k);
    if (recipe.convolves()) MakeChirpAndFilter();
  }

  void Run() const {
    const int64_t across = DivideRoundingUp(recipe_.inner, recipe_.slab_inner);
    const int64_t slabs = DivideRoundingUp(recipe_.outer, recipe_.slab_outer) * across;
    const auto run = [&](int64_t first, int64_t count) {
      std::byte* const buffers = recipe_.shared ? workspace_ + recipe_.buffers_at
                                                : Scratch<Use::kPacked>(recipe_.buffer_bytes);
      for (int64_t index = first; index < first + count && !launch_.stop.stop_requested();
           ++index) {
        const int64_t o = index / across * recipe_.slab_outer;
        const int64_t i = index % across * recipe_.slab_inner;
        RunSlab(
            {std::min(recipe_.slab_outer, recipe_.outer - o),
             std::min(recipe_.slab_inner, recipe_.inner - i), recipe_.shared ? &launch_ : nullptr},
            o, i, reinterpret_cast<Number*>(buffers));
      }
    };
    if (recipe_.shared) return run(0, slabs);
    launch_.InParallel(slabs, 8 * recipe_.slab_outer * recipe_.slab_inner * recipe_.padded, run);
  }

 private:
  using Number = Complex<T>;

  // exp(-pi i power / length), or its inverse in an inverse transform.
  Number HalfRoot(int64_t power) const { return half_roots_->Get<T>(power, recipe_.inverse); }

  // Of the two that a slab may have. Each line is a row.
  Lines<Number> Buffer(const Slab& slab, Number* buffers, int index) const {
    return {buffers + index * slab.lines() * recipe_.padded, recipe_.padded};
  }

  // The slab starts at [o, 0, i]. Lines are real only if they are rows.
  void RunSlab(const Slab& slab, int64_t o, int64_t i, Number* buffers) const {
    const MapInput& operand = launch_.stage.operands[0];
    // It is only read.
    std::byte* const in = const_cast<std::byte*>(launch_.buffers[operand.index]) +
                          operand.layout.offset * SizeOf(operand.dtype);
    const auto numbers = [&](std::byte* data, int64_t extent) {
      const int64_t pitch = extent * recipe_.inner;
      return Lines<Number>{reinterpret_cast<Number*>(data) + o * pitch + i, pitch, recipe_.inner,
                           1};
    };
    const auto reals = [&](std::byte* data) {
      return Lines<T>{reinterpret_cast<T*>(data) + o * length_, length_};
    };
    std::byte* const out = launch_.output;
    if (!recipe_.real) {
      OfComplex(slab, numbers(in, length_), numbers(out, length_), buffers);
    } else if (recipe_.halved && recipe_.inverse) {
      Untangle(slab, numbers(in, length_ + 1), Buffer(slab, buffers, 0));
      OfComplex(slab, Buffer(slab, buffers, 0), numbers(out, length_), buffers);
    } else if (recipe_.halved) {
      const Lines<Number> spectrum = numbers(out, length_ + 1);
      OfComplex(slab, numbers(in, length_), spectrum, buffers);
      Untangle(slab, spectrum, spectrum);
    } else if (recipe_.inverse) {
      ToOddSignal(slab, numbers(in, length_ / 2 + 1), reals(out), buffers);
    } else {
      OfOddSignal(slab, reals(in), numbers(out, length_ / 2 + 1), buffers);
    }
  }

  // From the spectrum of a real signal's pairs to that of the signal, or back.
  void Untangle(const Slab& slab, Lines<Number> in, Lines<Number> out) const {
    const bool inverse = recipe_.inverse;
    ForEachPiece(slab, length_ / 2 + 1, [&](int64_t line, int64_t start, int64_t count) {
      const Number* const x = in.At(line);
      Number* const y = out.At(line);
      if (start == 0 && inverse) {
        y[0] = {x[0].re + x[length_].re, x[0].re - x[length_].re};
      } else if (start == 0) {
        y[length_] = {x[0].re - x[0].im, 0};
        y[0] = {x[0].re + x[0].im, 0};
      }
      const int64_t k = std::max<int64_t>(start, 1);
      const auto [re, im] = HalfRoot(start);
      loops_.untangle(y + k, x + k, length_ - 2 * k, start + count - k, powers_.data() + k - start,
                      inverse ? Number{-im, re} : Number{im, -re}, inverse ? 1 : 0.5);
    });
  }

  void OfOddSignal(const Slab& slab, Lines<T> in, Lines<Number> out, Number* buffers) const {
    const Lines<Number> signal = Buffer(slab, buffers, 0);
    const Lines<Number> spectrum = Buffer(slab, buffers, 1);
    ForEachPiece(slab, length_, [&](int64_t line, int64_t start, int64_t count) {
      std::transform(in.At(line, start), in.At(line, start + count), signal.At(line, start),
                     [](T x) {
                       return Number{x, 0};
                     });
    });
    OfComplex(slab, signal, spectrum, buffers);
    ForEachPiece(slab, length_ / 2 + 1, [&](int64_t line, int64_t start, int64_t count) {
      std::copy_n(spectrum.At(line, start), count, out.At(line, start));
      if (start == 0) out.At(line)->im = 0;
    });
  }

  void ToOddSignal(const Slab& slab, Lines<Number> in, Lines<T> out, Number* buffers) const {
    const Lines<Number> spectrum = Buffer(slab, buffers, 0);
    const Lines<Number> signal = Buffer(slab, buffers, 1);
    ForEachPiece(slab, length_ / 2 + 1, [&](int64_t line, int64_t start, int64_t count) {
      const Number* const x = in.At(line);
      Number* const y = spectrum.At(line);
      if (start == 0) y[0] = {x[0].re, 0};
      for (int64_t k = std::max<int64_t>(start, 1); k < start + count; ++k) {
        y[k] = x[k];
        y[length_ - k] = {x[k].re, -x[k].im};
      }
    });
    OfComplex(slab, spectrum, signal, buffers);
    ForEachPiece(slab, length_, [&](int64_t line, int64_t start, int64_t count) {
      std::transform(signal.At(line, start), signal.At(line, start + count), out.At(line, start),
                     [](Number x) { return x.re; });
    });
  }

  // `in` may be the first buffer, and `out` the second.
  void OfComplex(const Slab& slab, Lines<Number> in, Lines<Number> out, Number* buffers) const {
    if (!recipe_.convolves()) return sweeps_.Run(slab, in, out, recipe_.inverse);
    const int64_t padded = recipe_.padded;
    const Slab rows{slab.lines(), 1, slab.threads};
    const Lines<Number> signal = Buffer(slab, buffers, 0);
    const Lines<Number> spectrum = Buffer(slab, buffers, 1);
    const Lines<Number> grid{signal.data, slab.inner * padded, 1, padded};
    const bool turns = recipe_.inner > 1;
    const auto multiply = [&](Lines<Number> to, Lines<Number> x, const Number* by, int64_t length) {
      ForEachPiece(rows, length, [&](int64_t line, int64_t start, int64_t count) {
        loops_.multiply(to.At(line, start), x.At(line, start), by + start, count);
      });
    };
    if (turns) Turn(slab, length_, in, grid);
    multiply(signal, turns ? signal : in, chirp_, length_);
    ForEachPiece(rows, padded - length_, [&](int64_t line, int64_t start, int64_t count) {
      std::fill_n(signal.At(line, length_ + start), count, Number{});
    });
    sweeps_.Run(rows, signal, spectrum, false);
    multiply(spectrum, spectrum, filter_, padded);
    sweeps_.Run(rows, spectrum, signal, true);
    multiply(turns ? signal : out, signal, chirp_, length_);
    if (turns) Turn(slab, length_, grid, out);
  }

  // Since 2 j k = j^2 + k^2 - (k - j)^2, the transform of x is chirp * convolve(x * chirp,
  // conj(chirp)), where chirp[j] is HalfRoot(j^2).
  void MakeChirpAndFilter() {
    const Slab one{1, 1, &launch_};
    const int64_t padded = recipe_.padded;
    auto* const taps = reinterpret_cast<Number*>(workspace_ + recipe_.buffers_at);
    const double scale = 1 / static_cast<double>(padded);
    ForEachPiece(one, length_, [&](int64_t /*line*/, int64_t start, int64_t count) {
      auto square = static_cast<int64_t>(absl::uint128(start) * start % (2 * length_));
      for (int64_t j = start; j < start + count; ++j) {
        const auto [re, im] = half_roots_->Get<double>(square, recipe_.inverse);
        chirp_[j] = {static_cast<T>(re), static_cast<T>(im)};
        taps[j] = taps[j > 0 ? padded - j : 0] = {static_cast<T>(re * scale),
                                                  static_cast<T>(-im * scale)};
        square += 2 * j + 1;
        square -= square >= 2 * length_ ? 2 * length_ : 0;
      }
    });
    ForEachPiece(one, padded - 2 * length_ + 1,
                 [&](int64_t /*line*/, int64_t start, int64_t count) {
                   std::fill_n(taps + length_ + start, count, Number{});
                 });
    sweeps_.Run(one, {taps, padded}, {filter_, padded}, false);
  }

  const Recipe& recipe_;
  const FourierLoops<T>& loops_;
  const Launch& launch_;
  int64_t length_;
  std::byte* workspace_;
  Sweeps<T> sweeps_;
  std::optional<Roots> half_roots_;
  // The first piece's half roots.
  std::vector<Number> powers_;
  Number* chirp_;
  // The spectrum that the convolution multiplies by.
  Number* filter_;
};

template <class T>
Prepared PrepareIn(const Fourier& fourier, const Shape& shape, const Processor& processor) {
  const Recipe recipe(fourier, shape, sizeof(Complex<T>));
  const FourierLoops<T> loops = FourierLoopsAt<T>(processor.kernels.index);
  return {[=](const Launch& launch) { Transform<T>(recipe, loops, launch).Run(); },
          recipe.workspace_bytes};
}

}  // namespace

Prepared Prepare(const Fourier& fourier, const Kernel& kernel, const Processor& processor) {
  const MapInput& operand = kernel.stages[0].operands[0];
  const auto prepare =
      PartOf(operand.dtype) == DType::kFloat32 ? PrepareIn<float> : PrepareIn<double>;
  return prepare(fourier, operand.layout.shape, processor);
}

}  // namespace tensord::cpu
