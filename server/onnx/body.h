// An ONNX graph once it is imported: its names are resolved, its functions are inlined, and each of
// its ops is one that we support.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/core/attribute.h"
#include "server/runtime/models/model.h"

namespace tensord::onnx {

class Node;
struct Body;

// A row of the table of ONNX's ops.
struct Operator {
  std::string_view name;
  // Records our own ops in its place.
  Arrays (*trace)(const Node&);
  // All that it may have, with spaces between. "mode=a|b" lists the values that we support, and
  // "to=dtype" marks an element type. An old opset's attribute that is not here is thus refused.
  std::string_view attributes;
  // The first opset in which it has the meaning that `trace` gives it.
  int since = 1;
  // For a function that serves several rows: the op of ours that it is to use.
  std::string_view ours;
};

// A tensor of the file. A few numbers stay on the host, where shapes can be worked out from them.
using Stored = std::variant<Tensor, ResidentPtr>;
using Floats = std::vector<double>;
using Strings = std::vector<std::string>;
using AttributeValue = std::variant<double, int64_t, std::string, Stored,
                                    std::shared_ptr<const Body>, Floats, Ints, Strings>;

// All of a model's values are numbered, so a subgraph reads those around it like its own.
using Slot = int;
inline constexpr Slot kLeftOut = -1;

struct Step {
  const Operator* op;
  int opset;
  // Its op_type, and how errors name it.
  std::string type;
  std::string label;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::map<std::string, std::shared_ptr<const AttributeValue>, std::less<>> attributes;
  // Those that nothing reads after it.
  std::vector<Slot> last_uses;
};

struct Body {
  std::vector<Slot> inputs;
  std::vector<std::pair<Slot, Stored>> initializers;
  std::vector<Step> steps;
  std::vector<Slot> outputs;
  // Where the file gives an output's type.
  std::vector<std::optional<Model::Port>> declared;
  // Its own values that last until its end.
  std::vector<Slot> last_uses;
};

// For an element type as ONNX numbers it. Fails, naming it, if we have none like it.
absl::StatusOr<DType> DTypeOfNumber(int64_t number);

}  // namespace tensord::onnx
