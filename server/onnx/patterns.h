// The last pass of an import.
#pragma once

#include "server/onnx/body.h"

namespace tensord::onnx {

// Drops the steps that no output needs, and notes each value's last use.
void Simplify(Body& body);

}  // namespace tensord::onnx
