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

Folder::Folder(const Stage& stage, const VectorKernels& kernels)
    : reduce_(std::get<Reduce>(stage.primitive)),
      program_(stage.program),
      kernels_(kernels),
      wide_(WideSum::In(program_, reduce_)),
      interpreted_(wide_ ? wide_->floats : program_),
      interpreter_(interpreted_, kernels) {}

bool Folder::reads_in_place() const {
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
  if (reduce_.combine == Opcode::kAdd && width == 1 &&
      SumProducts(buffers, begin, rows, length, out, band)) {
    return;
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
  const auto add = kernels_.loops.add_weighted[static_cast<size_t>(program_.result_dtype())];
  if (add == nullptr || reduce_.combine != Opcode::kAdd || !IsOneProduct() ||
      !std::ranges::all_of(program_.inputs, &MapInput::in_memory)) {
    return false;
  }
  const MapInput* matrix = &program_.inputs[program_.instructions[0].operands[0]];
  const MapInput* vector = &program_.inputs[program_.instructions[0].operands[1]];
  if (matrix->layout.strides.back() == 0) std::swap(matrix, vector);
  Abreast lines{};
  Abreast weights{};
  for (int64_t i = 0; i < kAbreast; ++i, begin += reduce_.span.inner) {
    const int64_t weight = Walker(*vector, begin).Repeated(width);
    lines[i] = Walker(*matrix, begin).Borrow(buffers[matrix->index], width);
    if (weight < 0 || lines[i] == nullptr) return false;
    weights[i] = buffers[vector->index] + weight * SizeOf(vector->dtype);
  }
  add(out, lines, weights, width);
  return true;
}

bool Folder::IsOneProduct() const {
  return program_.instructions.size() == 1 && program_.instructions[0].opcode == Opcode::kMultiply;
}

bool Folder::SumProducts(Buffers buffers, int64_t begin, int64_t rows, int64_t length,
                         std::byte* out, const Band* band) const {
  const auto dot = kernels_.loops.dot[static_cast<size_t>(program_.result_dtype())];
  const auto has_whole_rows = [&](const MapInput& x) {
    return x.source != MapInput::Source::kPositions && x.layout.strides.back() == 1 &&
           x.layout.shape.back() % length == 0;
  };
  if (dot == nullptr || length < kShortestDot || begin % length != 0 || !IsOneProduct() ||
      !std::ranges::all_of(program_.inputs, has_whole_rows)) {
    return false;
  }
  const MapInput& first = program_.inputs[program_.instructions[0].operands[0]];
  const MapInput& second = program_.inputs[program_.instructions[0].operands[1]];
  const auto [a, a_position] = Interpreter::Locate(first, buffers, band, begin);
  const auto [b, b_position] = Interpreter::Locate(second, buffers, band, begin);
  Walker a_rows(first, a_position);
  Walker b_rows(second, b_position);
  for (int64_t row = 0; row < rows; ++row, out += a_rows.element_size()) {
    if (band != nullptr) band->lookahead.Advance(length);
    dot(out, a_rows.Borrow(a, length), b_rows.Borrow(b, length), length);
  }
  return true;
}

}  // namespace tensord::cpu
