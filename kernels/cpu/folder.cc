#include "kernels/cpu/folder.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {

std::optional<WideSum> WideSum::In(const MapProgram& program, const Reduce& reduce) {
  using enum Opcode;
  const Span& span = reduce.span;
  if (reduce.combine != kAdd || PartOf(program.result_dtype()) != DType::kFloat64 ||
      (span.inner > 1 && span.inner < kWide)) {
    return std::nullopt;
  }
  WideSum sum{program};
  std::vector<Instruction>& instructions = sum.floats.instructions;
  const auto before_last = [&] { return sum.floats.register_count() - 2; };
  const auto ends_in = [&](Opcode opcode, const std::vector<int>& operands) {
    return !instructions.empty() && instructions.back().opcode == opcode &&
           instructions.back().operands == operands;
  };
  const bool is_pair = ends_in(kMakeComplex, {before_last() - 1, before_last()});
  if (is_pair) instructions.pop_back();
  if (ends_in(kMultiply, {before_last(), before_last()})) {
    instructions.pop_back();
    sum.summand = is_pair ? Summand::kBoth : Summand::kSquare;
  } else if (is_pair) {
    return std::nullopt;
  }
  if (!ends_in(kCast, {before_last()}) || instructions.back().dtype != DType::kFloat64) {
    return std::nullopt;
  }
  const DType given = sum.floats.dtype_of(before_last());
  if (Widened(given) != DType::kFloat32) return std::nullopt;
  instructions.back().dtype = DType::kFloat32;
  if (!IsHalf(given)) instructions.pop_back();
  return sum;
}

std::optional<SumOfProducts> SumOfProducts::In(const MapProgram& program, const Reduce& reduce,
                                               const VectorKernels& kernels) {
  if (reduce.combine != Opcode::kAdd || program.instructions.empty() ||
      program.instructions.back().opcode != Opcode::kMultiply) {
    return std::nullopt;
  }
  const int inputs = static_cast<int>(program.inputs.size());
  const auto factor = [&](int reg) -> const MapInput* {
    if (reg >= inputs && program.instructions[reg - inputs].opcode == Opcode::kCast) {
      reg = program.instructions[reg - inputs].operands[0];
    }
    const bool is_data = reg < inputs && program.inputs[reg].source != MapInput::Source::kPositions;
    return is_data ? &program.inputs[reg] : nullptr;
  };
  const MapInput* a = factor(program.instructions.back().operands[0]);
  const MapInput* b = factor(program.instructions.back().operands[1]);
  if (a == nullptr || b == nullptr || a->dtype != b->dtype) return std::nullopt;
  const Dots& loops = kernels.dots[static_cast<size_t>(a->dtype)];
  if (loops.one == nullptr || loops.sum != program.result_dtype()) return std::nullopt;
  // What is broadcast comes second.
  if (std::ranges::count(a->layout.strides, 0) > 0) std::swap(a, b);
  return SumOfProducts{a, b, &loops};
}

Folder::Folder(const Stage& stage, const VectorKernels& kernels)
    : reduce_(std::get<Reduce>(stage.primitive)),
      program_(stage.program),
      kernels_(kernels),
      wide_(WideSum::In(program_, reduce_)),
      products_(SumOfProducts::In(program_, reduce_, kernels)),
      interpreted_(wide_ ? wide_->floats : program_),
      interpreter_(interpreted_, kernels) {}

bool Folder::reads_in_place() const {
  if (MultipliesRows()) return true;
  const MapInput& input = interpreted_.inputs[0];
  return interpreted_.instructions.empty() && input.in_memory() && input.layout.IsContiguous();
}

void Folder::Fold(Buffers buffers, int64_t begin, int64_t rows, int64_t length, int64_t width,
                  std::byte* out, std::byte* room, const Band* band) const {
  if (wide_) {
    // Where the interpreter computes the floats, it has looked ahead already.
    const bool looks_ahead = band != nullptr && interpreted_.instructions.empty();
    return kernels_.wide.SumsOf(wide_->summand)
        .rows(out, interpreter_.Elements(buffers, begin, rows * length, room, band), rows, length,
              looks_ahead ? &band->lookahead : nullptr);
  }
  if (MultipliesRows() && length >= Dots::kShortest) {
    return SumProducts(buffers, begin, rows, length, out, band);
  }
  kernels_.loops.FoldsFor(reduce_.combine, program_.result_dtype())
      .rows(out, interpreter_.Elements(buffers, begin, rows * length * width, room, band), room,
            rows, length, width);
}

void Folder::FoldLines(Buffers buffers, int64_t begin, int64_t length, int64_t width,
                       std::byte* out, const std::stop_token& stop) const {
  const int64_t bytes = width * static_cast<int64_t>(SizeOf(interpreted_.result_dtype()));
  std::byte* const room = Scratch(kAbreast * bytes);
  const Folds& folds = kernels_.loops.FoldsFor(reduce_.combine, program_.result_dtype());
  if (wide_) {
    std::fill_n(reinterpret_cast<double*>(out),
                wide_->summand == Summand::kBoth ? 2 * width : width, -0.0);
  } else {
    interpreter_.Run(buffers, begin, width, out);
  }
  for (int64_t line = wide_ ? 0 : 1; line < length && !stop.stop_requested(); line += kAbreast) {
    if (line + kAbreast <= length &&
        AddWeightedLines(buffers, begin + line * reduce_.span.inner, width, out)) {
      continue;
    }
    Abreast all{};
    const std::span lines = std::span(all).first(std::min(kAbreast, length - line));
    for (int64_t i = 0; i < std::ssize(lines); ++i) {
      lines[i] = interpreter_.Elements(buffers, begin + (line + i) * reduce_.span.inner, width,
                                       room + i * bytes);
    }
    if (wide_) {
      kernels_.wide.SumsOf(wide_->summand).lines(out, lines, width);
    } else if (lines.size() == all.size()) {
      folds.lines(out, all, width);
    } else {
      for (const void* each : lines) folds.pairs(out, out, each, width);
    }
  }
}

bool Folder::AddWeightedLines(Buffers buffers, int64_t begin, int64_t width, std::byte* out) const {
  if (!products_) return false;
  const auto [matrix, vector, loops] = *products_;
  Abreast lines{};
  Abreast weights{};
  for (int64_t i = 0; i < kAbreast; ++i, begin += reduce_.span.inner) {
    const int64_t weight = Walker(*vector, begin).Repeated(width);
    lines[i] = Walker(*matrix, begin).Borrow(buffers[matrix->index], width);
    if (weight < 0 || lines[i] == nullptr) return false;
    weights[i] = buffers[vector->index] + weight * SizeOf(vector->dtype);
  }
  loops->add_weighted(out, lines, weights, width);
  return true;
}

bool Folder::MultipliesRows() const {
  const Span& span = reduce_.span;
  const auto has_whole_rows = [&](const MapInput* x) {
    return x->layout.strides.back() == 1 && x->layout.shape.back() % span.length == 0;
  };
  return products_ && span.inner == 1 && span.chunk >= Dots::kShortest &&
         has_whole_rows(products_->a) && has_whole_rows(products_->b);
}

void Folder::SumProducts(Buffers buffers, int64_t begin, int64_t rows, int64_t length,
                         std::byte* out, const Band* band) const {
  // Gives the rows of a factor in turn, from one of them on.
  const auto rows_of = [&](const MapInput* x, int64_t first) {
    const auto [data, position] = Interpreter::Locate(*x, buffers, band, begin);
    return [data = data, length, walker = Walker(*x, position + first * length)]() mutable {
      return walker.Borrow(data, length);
    };
  };
  const auto side_by_side = [&](const MapInput* x, int64_t apart) {
    return std::array{rows_of(x, 0), rows_of(x, apart), rows_of(x, 2 * apart),
                      rows_of(x, 3 * apart)};
  };
  const auto [a, b, loops] = *products_;
  const auto size = static_cast<int64_t>(SizeOf(loops->sum));
  // Rows that have been fetched ahead gain nothing from going abreast.
  const int64_t apart =
      band != nullptr && band->lookahead.BytesFor(length) > 0 ? 0 : rows / kAbreast;
  if (apart > 0) {
    auto [a0, a1, a2, a3] = side_by_side(a, apart);
    auto [b0, b1, b2, b3] = side_by_side(b, apart);
    for (int64_t row = 0; row < apart; ++row) {
      loops->several(out + row * size, apart, {a0(), a1(), a2(), a3()}, {b0(), b1(), b2(), b3()},
                     length);
    }
  }
  if (kAbreast * apart == rows) return;
  auto next_a = rows_of(a, kAbreast * apart);
  auto next_b = rows_of(b, kAbreast * apart);
  for (int64_t row = kAbreast * apart; row < rows; ++row) {
    if (band != nullptr) band->lookahead.Advance(length);
    loops->one(out + row * size, next_a(), next_b(), length);
  }
}

}  // namespace tensord::cpu
