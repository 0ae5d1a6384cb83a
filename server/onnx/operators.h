// The table from ONNX's ops to ours, with a file for each family.
#pragma once

#include <string_view>
#include <vector>

#include "server/onnx/body.h"

namespace tensord::onnx {

inline constexpr int kNewestOpset = 29;
// Its ops are our own, under their own names. docs/models.md describes it.
inline constexpr std::string_view kOwnDomain = "tensord";
inline constexpr int kOwnOpset = 1;

using Operators = std::vector<Operator>;

// Of the default domain. Null if we do not support it.
const Operator* FindOperator(std::string_view name);
// The same for our own domain.
const Operator* FindOwnOperator(std::string_view name);

Operators AttentionOperators();
Operators ControlOperators();
Operators CreationOperators();
Operators DetectionOperators();
Operators ElementwiseOperators();
Operators IndexingOperators();
Operators NetworkOperators();
Operators QuantizationOperators();
Operators RecurrentOperators();
Operators ReductionOperators();
Operators ResizeOperators();
Operators SamplingOperators();
Operators ShapeOperators();
Operators SignalOperators();
Operators WindowOperators();

}  // namespace tensord::onnx
