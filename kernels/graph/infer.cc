#include "kernels/graph/infer.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

using Types = std::vector<TensorType>;

// Every number up to 16 divides it.
constexpr int64_t kLarge = 720'720;
constexpr int64_t kLargestTried = int64_t{1} << 40;
constexpr size_t kMostTried = 48;
// It changes a plan, but no type.
constexpr int64_t kSortedAtOnce = int64_t{1} << 19;

bool IsPartlyUnknown(const InputType& input) {
  const auto* tensor = std::get_if<TensorInput>(&input);
  return tensor != nullptr && HasUnknownExtent(tensor->type.shape);
}

// Of those that are positive, or 0 if that is too large to try.
int64_t ProductOf(std::span<const int64_t> numbers) {
  int64_t product = 1;
  for (const int64_t number : numbers) {
    if (number > 0 && product > kLargestTried / number) return 0;
    product *= std::max<int64_t>(number, 1);
  }
  return product;
}

// The first is large, and so the least special: `squeeze` keeps its axis, for one.
std::vector<int64_t> ExtentsToTry(const Graph::Node& node, std::span<const InputType> operands) {
  std::vector<int64_t> hints = {std::ssize(node.names)};
  const auto hint_at = [&](std::span<const int64_t> numbers) {
    hints.push_back(ProductOf(numbers));
    hints.insert(hints.end(), numbers.begin(), numbers.end());
  };
  for (const auto& entry : node.attributes) {
    if (const auto* ints = std::get_if<Ints>(&entry.second.value)) hint_at(*ints);
    if (const auto* number = std::get_if<int64_t>(&entry.second.value)) hints.push_back(*number);
  }
  for (const Graph::Operand& operand : node.operands) {
    if (const auto* constant = std::get_if<Tensor>(&operand)) hint_at(constant->shape());
  }
  int64_t beside_unknown = 1;
  for (const InputType& operand : operands) {
    const auto* tensor = std::get_if<TensorInput>(&operand);
    if (tensor == nullptr) continue;
    hint_at(tensor->type.shape);
    if (IsPartlyUnknown(operand))
      beside_unknown = std::max<int64_t>(ProductOf(tensor->type.shape), 1);
  }

  std::vector<int64_t> extents = {kLarge, kLargestTried, 2, 1, 0};
  for (const int64_t hint : hints) {
    const int64_t size = std::abs(std::clamp(hint, -kLargestTried, kLargestTried));
    for (const int64_t extent : {size, 2 * size, size / beside_unknown}) {
      if (extents.size() < kMostTried && std::ranges::count(extents, extent) == 0) {
        extents.push_back(extent);
      }
    }
  }
  return extents;
}

// `graph` has one node.
absl::StatusOr<Types> TypesWith(int64_t extent, const Graph& graph, std::vector<InputType> inputs,
                                PlanOptions options) {
  for (InputType& input : inputs) {
    auto* tensor = std::get_if<TensorInput>(&input);
    if (tensor == nullptr) continue;
    std::ranges::replace(tensor->type.shape, kUnknownExtent, extent);
    RETURN_IF_ERROR(CheckShape(tensor->type.shape));
  }
  options.assumed_extent = extent;
  ASSIGN_OR_RETURN(const Terms terms, Lower(graph, inputs, kSortedAtOnce, options));
  Types types;
  for (const Terms::Output& output : terms.outputs) types.push_back(output.type);
  return types;
}

void KeepWhatAgrees(const Types& other, Types& types) {
  for (size_t i = 0; i < types.size(); ++i) {
    Shape& shape = types[i].shape;
    if (other[i].shape.size() != shape.size()) continue;
    std::ranges::transform(shape, other[i].shape, shape.begin(),
                           [](int64_t a, int64_t b) { return a == b ? a : kUnknownExtent; });
  }
}

absl::StatusOr<Types> ResultTypes(const Graph::Node& node, std::span<const InputType> values,
                                  const PlanOptions& options) {
  Graph alone{.nodes = {node}};
  std::vector<InputType> inputs;
  for (Graph::Operand& operand : alone.nodes[0].operands) {
    auto* reference = std::get_if<Graph::Reference>(&operand);
    if (reference == nullptr) continue;
    inputs.push_back(values[std::exchange(reference->value, inputs.size())]);
  }
  for (size_t i = 0; i < node.result_count(); ++i) alone.outputs.push_back({inputs.size() + i});
  if (!node.needs_measuring() && std::ranges::none_of(inputs, IsPartlyUnknown)) {
    return TypesWith(0, alone, std::move(inputs), options);
  }

  std::optional<Types> agreed;
  absl::Status first_failure;
  for (const int64_t extent : ExtentsToTry(node, inputs)) {
    absl::StatusOr<Types> types = TypesWith(extent, alone, inputs, options);
    if (!types.ok()) {
      first_failure.Update(types.status());
    } else if (agreed) {
      KeepWhatAgrees(*types, *agreed);
    } else {
      agreed = *std::move(types);
    }
  }
  if (agreed) return *std::move(agreed);
  if (std::ranges::none_of(inputs, IsPartlyUnknown)) return first_failure;
  return InContext(fmt::format("taking {} for an extent that depends on data", kLarge),
                   first_failure);
}

}  // namespace

absl::StatusOr<Types> InferTypes(const Graph& graph, std::span<const InputType> inputs,
                                 const PlanOptions& options) {
  std::vector<InputType> values(inputs.begin(), inputs.end());
  for (InputType& value : values) {
    if (auto* tensor = std::get_if<TensorInput>(&value)) tensor->same_buffer_as.reset();
  }
  for (const Graph::Node& node : graph.nodes) {
    const absl::StatusOr<Types> results = ResultTypes(node, values, options);
    // A try that was stopped must not count as one that the op refused.
    if (options.on_growth)
      RETURN_IF_ERROR(options.on_growth(kPlanningBytesPerValue * values.size()));
    RETURN_IF_ERROR(results.status());
    for (const TensorType& type : *results) values.emplace_back(TensorInput{type});
  }
  Types types;
  for (const Graph::Output& output : graph.outputs) {
    const auto* scalar = std::get_if<ScalarInput>(&values[output.value]);
    types.push_back(scalar != nullptr ? TensorType{scalar->default_dtype}
                                      : std::get<TensorInput>(values[output.value]).type);
  }
  return types;
}

}  // namespace tensord
