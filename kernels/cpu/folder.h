// Combines the elements of a reduction's program. The commonest programs have loops of their own,
// which store no elements and give the same bits.
#pragma once

#include <optional>
#include <stop_token>

#include "kernels/core/kernel.h"
#include "kernels/cpu/interpreter.h"

namespace tensord::cpu {

// From this many columns on, a chunk is taken a line at a time and not whole.
inline constexpr int64_t kWide = 256;

// A sum in double of what Summand makes of floats, as in a mean, a norm or a variance.
struct WideSum {
  // The start of the reduction's program, which computes the floats.
  MapProgram floats;
  Summand summand = Summand::kItself;

  static std::optional<WideSum> In(const MapProgram& program, const Reduce& reduce);
};

// A sum of the products of two inputs, as in a product with a vector.
struct SumOfProducts {
  const MapInput* a;
  const MapInput* b;
  const Dots* loops;

  static std::optional<SumOfProducts> In(const MapProgram& program, const Reduce& reduce,
                                         const VectorKernels& kernels);
};

class Folder {
 public:
  using Buffers = Interpreter::Buffers;
  using Band = Interpreter::Band;

  // `stage` is a Reduce, and outlives the folder.
  Folder(const Stage& stage, const VectorKernels& kernels);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  // The elements from `begin` on, as shape [rows, length, width], to [rows, width]. `room` holds
  // them all.
  void Fold(Buffers buffers, int64_t begin, int64_t rows, int64_t length, int64_t width,
            std::byte* out, std::byte* room, const Band* band = nullptr) const;

  // The same for `length` lines of `width` columns out of the span's, a few lines at a time.
  void FoldLines(Buffers buffers, int64_t begin, int64_t length, int64_t width, std::byte* out,
                 const std::stop_token& stop) const;

  // Whether it reads its elements where they lie in memory, so that they need not fit in the cache.
  bool reads_in_place() const;

 private:
  // The next kAbreast lines, if the products are of a matrix in memory and a number for each line.
  bool AddWeightedLines(Buffers buffers, int64_t begin, int64_t width, std::byte* out) const;
  // Whether each chunk's factors are rows that lie in memory.
  bool MultipliesRows() const;
  void SumProducts(Buffers buffers, int64_t begin, int64_t rows, int64_t length, std::byte* out,
                   const Band* band) const;

  const Reduce& reduce_;
  const MapProgram& program_;
  const VectorKernels& kernels_;
  std::optional<WideSum> wide_;
  std::optional<SumOfProducts> products_;
  // What the interpreter runs: the program, or the wide sum's part of it.
  const MapProgram& interpreted_;
  Interpreter interpreter_;
};

}  // namespace tensord::cpu
