// What an import does to each graph once it has read it, in this order.
#pragma once

#include "server/onnx/body.h"

namespace tensord::onnx {

// Exporters spell some functions out as several ops. This puts our one op in their place, which is
// faster and more accurate, and may round differently.
void RecognisePatterns(Body& body);

// Drops the steps that no output needs, and notes each value's last use.
void FindLastUses(Body& body);

}  // namespace tensord::onnx
