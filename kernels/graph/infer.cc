#include "kernels/graph/infer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include <absl/strings/str_replace.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

using Types = std::vector<TensorType>;

// Every number up to 16 divides it.
constexpr int64_t kLarge = 720'720;
constexpr int64_t kLargestTried = int64_t{1} << 40;
constexpr size_t kMostTried = 48;
constexpr double kMostCombinations = 4096;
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

// The first is large, and so the least special.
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

// Lowers one node with trial values for its unknown extents, and keeps what the results agree on.
class Prober {
 public:
  // `graph` has that one node.
  Prober(const Graph& graph, std::vector<InputType> inputs, PlanOptions options)
      : graph_(graph), inputs_(std::move(inputs)), options_(std::move(options)) {
    std::array<int64_t, kMaxRank> known_from_right{};
    known_from_right.fill(2);
    std::vector<size_t> places;
    for (InputType& input : inputs_) {
      auto* tensor = std::get_if<TensorInput>(&input);
      if (tensor == nullptr) continue;
      Shape& shape = tensor->type.shape;
      for (size_t place = 0; place < shape.size(); ++place) {
        int64_t& extent = shape[shape.size() - 1 - place];
        if (extent != kUnknownExtent) {
          known_from_right[place] = extent;
          continue;
        }
        unknowns_.push_back(&extent);
        places.push_back(place);
      }
    }
    for (const size_t place : places) alike_.push_back(known_from_right[place]);
    if (graph.nodes[0].needs_measuring()) unknowns_.push_back(&options_.assumed_extent.emplace());
  }
  Prober(const Prober&) = delete;

  absl::StatusOr<Types> Run() && {
    if (unknowns_.empty()) return Lowered();
    const std::optional<TensorType> first = FirstOperand();
    const std::vector<int64_t> extents = ExtentsToTry(graph_.nodes[0], inputs_);
    const absl::Status when_large = TryForAll(extents[0]);
    for (const int64_t extent : std::span(extents).subspan(1)) TryForAll(extent).IgnoreError();
    // A known extent constrains one of them, and the others need not follow that one.
    if (!when_large.ok() && unknowns_.size() > 1) TryCombinations(extents);
    const Graph::Node& node = graph_.nodes[0];
    if (has_varied_in_rank_) {
      return InContext(node.Describe(),
                       Error(Reason::kShape, "the rank of its result depends on data"));
    }
    // The extents that fit an update's values can be few, and far from any that were tried.
    if (first && node.op->keeps_type && (agreed_ || ReasonOf(when_large) == Reason::kShape)) {
      return Types{*first};
    }
    if (agreed_) return *std::move(agreed_);
    return Error(ReasonOf(when_large), "{}",
                 absl::StrReplaceAll(when_large.message(), {{std::to_string(kLarge), "-1"}}));
  }

 private:
  std::optional<TensorType> FirstOperand() const {
    if (!std::holds_alternative<Graph::Reference>(graph_.nodes[0].operands[0])) return {};
    const auto* tensor = std::get_if<TensorInput>(inputs_.data());
    return tensor != nullptr ? std::optional(tensor->type) : std::nullopt;
  }

  absl::Status TryForAll(int64_t extent) {
    for (int64_t* unknown : unknowns_) *unknown = extent;
    return Try();
  }

  // If there are too many, no extent counts as known.
  void TryCombinations(std::span<const int64_t> extents) {
    for (size_t i = 0; i < alike_.size(); ++i) *unknowns_[i] = alike_[i];
    Try().IgnoreError();
    const double count = std::pow(extents.size(), unknowns_.size());
    for (size_t i = 0; i < static_cast<size_t>(std::min(count, kMostCombinations)); ++i) {
      size_t digits = i;
      for (int64_t* unknown : unknowns_) {
        *unknown = extents[std::exchange(digits, digits / extents.size()) % extents.size()];
      }
      Try().IgnoreError();
    }
    if (count <= kMostCombinations || !agreed_) return;
    for (TensorType& type : *agreed_) std::ranges::fill(type.shape, kUnknownExtent);
  }

  absl::Status Try() {
    ASSIGN_OR_RETURN(const Types types, Lowered());
    if (!agreed_) agreed_ = types;
    for (size_t i = 0; i < types.size(); ++i) {
      Shape& shape = (*agreed_)[i].shape;
      has_varied_in_rank_ |= types[i].shape.size() != shape.size();
      if (has_varied_in_rank_) break;
      std::ranges::transform(shape, types[i].shape, shape.begin(),
                             [](int64_t a, int64_t b) { return a == b ? a : kUnknownExtent; });
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Types> Lowered() const {
    for (const InputType& input : inputs_) {
      const auto* tensor = std::get_if<TensorInput>(&input);
      if (tensor != nullptr) RETURN_IF_ERROR(CheckShape(tensor->type.shape));
    }
    ASSIGN_OR_RETURN(const Terms terms, Lower(graph_, inputs_, {kSortedAtOnce, true}, options_));
    Types types;
    for (const Terms::Output& output : terms.outputs) types.push_back(output.type);
    return types;
  }

  const Graph& graph_;
  std::vector<InputType> inputs_;
  PlanOptions options_;
  // In those two: the inputs' extents, and then the one that the node measures.
  std::vector<int64_t*> unknowns_;
  // For each of the inputs', an extent that another input has along that axis.
  std::vector<int64_t> alike_;
  bool has_varied_in_rank_ = false;
  std::optional<Types> agreed_;
};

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
  return Prober(alone, std::move(inputs), options).Run();
}

}  // namespace

absl::StatusOr<Types> InferTypes(
    const Graph& graph, std::span<const InputType> inputs, const PlanOptions& options,
    const std::function<absl::StatusOr<Types>(const Graph::Node&)>& of_call) {
  std::vector<InputType> values(inputs.begin(), inputs.end());
  for (InputType& value : values) {
    if (auto* tensor = std::get_if<TensorInput>(&value)) tensor->same_buffer_as.reset();
  }
  for (const Graph::Node& node : graph.nodes) {
    const bool is_a_call = node.op->calls_a_model && of_call;
    const absl::StatusOr<Types> results =
        is_a_call ? of_call(node) : ResultTypes(node, values, options);
    // A try that was stopped must not count as one that the op refused.
    if (options.on_growth)
      RETURN_IF_ERROR(options.on_growth(kPlanningBytesPerValue * values.size()));
    RETURN_IF_ERROR(InContext(is_a_call ? node.Describe() : "", results.status()));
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
