// The map primitive: a small program that computes each element of a result on its own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/core/dtype.h"
#include "kernels/core/layout.h"
#include "kernels/core/scalar_math.h"

namespace tensord {

enum class Opcode : uint8_t {
  kCast,
  // The operands are an input that is a table, and int64 offsets from its elements.
  kGather,
  // A bool, and the two values that it chooses between.
  kWhere,
#define TENSORD_ENUMERATOR(name) k##name,
  TENSORD_MATH_OPCODES(TENSORD_ENUMERATOR)
#undef TENSORD_ENUMERATOR
      kEnd,
};

inline constexpr Opcode kFirstHeavyOpcode = Opcode::kFloorDivide;
inline constexpr auto kOpcodeCount = static_cast<size_t>(Opcode::kEnd);

// The operands of a math opcode have one dtype, which need not be the result's.
struct Instruction {
  Opcode opcode;
  DType dtype;
  // Registers. The inputs come first, then each instruction's result.
  std::vector<int> operands;

  bool operator==(const Instruction&) const = default;
};

struct MapInput {
  enum class Source : uint8_t {
    kBuffer,
    // A buffer that only one gather reads.
    kTable,
    // No memory: each element is the offset that the layout gives it. This is how a program counts.
    kPositions,
    // The result of an earlier stage of the same kernel.
    kStage,
  };

  DType dtype;
  // Collapsed. Each input is walked in its own row-major order, so inputs agree in their count of
  // elements and need not agree in shape. That is why a reshape never interrupts fusion.
  Layout layout;
  Source source = Source::kBuffer;
  // Which of the kernel's buffers, or of its stages.
  int index = 0;

  bool in_memory() const { return source == Source::kBuffer || source == Source::kTable; }
  bool operator==(const MapInput&) const = default;
};

// The last register is the result. With no instructions, that makes a copy of the only input.
struct MapProgram {
  // Bounds that keep a block's registers in cache, and a kernel's arguments within CUDA's limit.
  static constexpr int kMaxInputs = 32;
  static constexpr int kMaxInstructions = 64;

  std::vector<MapInput> inputs;
  std::vector<Instruction> instructions;
  // Never 0.
  int64_t count = 0;

  int register_count() const { return static_cast<int>(inputs.size() + instructions.size()); }
  DType dtype_of(size_t reg) const {
    return reg < inputs.size() ? inputs[reg].dtype : instructions[reg - inputs.size()].dtype;
  }
  DType result_dtype() const { return dtype_of(register_count() - 1); }
  size_t widest_element() const {
    size_t widest = 1;
    for (int reg = 0; reg < register_count(); ++reg) {
      widest = std::max(widest, SizeOf(dtype_of(reg)));
    }
    return widest;
  }
  bool operator==(const MapProgram&) const = default;
};

}  // namespace tensord
