#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <absl/container/flat_hash_map.h>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"
#include "server/onnx/passes.h"

namespace tensord::onnx {
namespace {

// A tree of ONNX's ops.
struct Pattern {
  enum class Kind { kInput, kNumber, kOp, kOneOf };

  Kind kind;
  // Any value, which becomes this input of the new step. It is the same wherever it comes. A
  // number becomes one too, unless this is 0.
  size_t input = 0;
  double number = 0;
  std::string_view type;
  std::vector<Pattern> parts;
};

Pattern Input(size_t index) { return {Pattern::Kind::kInput, index}; }
Pattern Number(double number) { return {Pattern::Kind::kNumber, 0, number}; }
Pattern OneOf(std::vector<Pattern> choices) {
  return {Pattern::Kind::kOneOf, 0, 0, "", std::move(choices)};
}
Pattern Of(std::string_view type, std::vector<Pattern> inputs) {
  return {Pattern::Kind::kOp, 0, 0, type, std::move(inputs)};
}

struct Rule {
  Pattern pattern;
  Operator replacement;
  // The op whose attributes the new step takes.
  std::string_view lead;
};

Arrays Gelu(const Node& n) { return Do("gelu", n[0]); }

Arrays LogSoftmax(const Node& n) {
  Ints axes = n.IntsFrom(1, "axes").value_or(Ints());
  if (axes.empty() && !n.Flag("noop_with_empty_axes")) axes = Between(0, n[0].rank());
  if (!n.Flag("keepdims", true)) return n[0] - Do("logsumexp", n[0], {{"axis", axes}});
  return Do("log_softmax", n[0], {{"axis", axes}});
}

enum AttentionInput : size_t { kQuery, kKeyTransposed, kValue, kMask, kDivisor, kFactor, kGuarded };

Arrays Attention(const Node& n) {
  const auto is_a_number = [](const Array& x) {
    return !x.given() || (x.known() && x.count() == 1 && x.rank() <= 2);
  };
  int64_t rank = std::max(n[kQuery].rank(), n[kKeyTransposed].rank());
  const Array mask = n[kMask];
  if (mask.given()) rank = std::max(rank, mask.rank());
  const int64_t axis = n.Int("axis", n.opset() < 13 ? 1 : -1);
  const bool is_plain =
      std::min({n[kQuery].rank(), n[kKeyTransposed].rank(), n[kValue].rank()}) >= 2 &&
      n[kKeyTransposed].count() > 0 && (axis == -1 || axis == rank - 1) &&
      is_a_number(n[kDivisor]) && is_a_number(n[kFactor]) &&
      (!mask.given() || (mask.rank() >= 2 && Extent(mask, -2) <= Extent(n[kQuery], -2) &&
                         Extent(mask, -1) <= Extent(n[kKeyTransposed], -1)));
  const double scale = !is_plain             ? 0
                       : n[kDivisor].given() ? 1 / ReadFloat(n[kDivisor])
                       : n[kFactor].given()  ? ReadFloat(n[kFactor])
                                             : 1;
  if (scale > 0 && std::isfinite(scale)) {
    const Array y = Do("attention", {n[kQuery], Transposed(n[kKeyTransposed]), n[kValue], mask},
                       {{"scale", scale}});
    if (!mask.given() || n[kGuarded].given()) return y;
    // Where a query sees no key, our op gives 0 and a softmax NaN.
    const Array sees_none = Equal(Do("max", mask, {{"axis", -1}, {"keepdims", true}}), -kInfinity);
    return Where(sees_none, std::numeric_limits<double>::quiet_NaN(), y);
  }
  Array scores = MatMul(n[kQuery], n[kKeyTransposed]);
  if (n[kDivisor].given()) scores = scores / n[kDivisor];
  if (n[kFactor].given()) scores = scores * n[kFactor];
  if (mask.given()) scores = scores + mask;
  const int64_t first = AxisOf(axis, scores.rank());
  const Array weights =
      Do("softmax", scores, {{"axis", Between(first, n.opset() < 13 ? scores.rank() : first + 1)}});
  return MatMul(n[kGuarded].given() ? Where(Do("isnan", weights), n[kGuarded], weights) : weights,
                n[kValue]);
}

std::vector<Rule> MakeRules() {
  constexpr double kRoot = std::numbers::sqrt2;
  const Pattern x = Input(0);
  const Pattern half = Number(0.5);
  const Pattern twice_normal =
      Of("Add",
         {Of("Erf", {OneOf({Of("Div", {x, Number(kRoot)}), Of("Mul", {x, Number(1 / kRoot)})})}),
          Number(1)});
  const Pattern gelu = OneOf({Of("Mul", {Of("Mul", {x, twice_normal}), half}),
                              Of("Mul", {Of("Mul", {x, half}), twice_normal}),
                              Of("Mul", {Of("Mul", {twice_normal, half}), x})});

  const Pattern powers = Of("Exp", {x});
  const Pattern log_softmax =
      Of("Sub",
         {x, Of("Log", {OneOf({Of("ReduceSum", {powers}), Of("ReduceSum", {powers, Input(1)})})})});

  const Pattern product = Of("MatMul", {Input(kQuery), Input(kKeyTransposed)});
  const Pattern scaled =
      OneOf({product, Of("Div", {product, Input(kDivisor)}), Of("Mul", {product, Input(kFactor)})});
  const Pattern weights = Of("Softmax", {OneOf({scaled, Of("Add", {scaled, Input(kMask)})})});
  Pattern zero = Number(0);
  zero.input = kGuarded;
  const Pattern guarded = Of("Where", {Of("IsNaN", {weights}), zero, weights});
  const Pattern attention = Of("MatMul", {OneOf({weights, guarded}), Input(kValue)});

  return {{gelu, {"Gelu", Gelu}, "Erf"},
          {log_softmax, {"LogSoftmax", LogSoftmax}, "ReduceSum"},
          {attention, {"Attention", Attention}, "Softmax"}};
}

class Matcher {
 public:
  struct Match {
    std::vector<Slot> inputs;
    const Step* lead = nullptr;
  };

  explicit Matcher(const Body& body) {
    for (const auto& [slot, stored] : body.initializers) NoteNumber(slot, stored);
    for (const Step& step : body.steps) {
      if (step.outputs.size() != 1 || step.op != FindOperator(step.type)) continue;
      makers_[step.outputs[0]] = &step;
      const auto value = step.attributes.find("value");
      if (step.type != "Constant" || value == step.attributes.end()) continue;
      if (const auto* stored = std::get_if<Stored>(value->second.get()))
        NoteNumber(step.outputs[0], *stored);
    }
  }

  // `match` changes only if it succeeds.
  bool Matches(const Pattern& pattern, Slot slot, std::string_view lead, Match& match) const {
    if (slot == kLeftOut) return false;
    switch (pattern.kind) {
      case Pattern::Kind::kInput:
        return Bind(pattern.input, slot, match);
      case Pattern::Kind::kNumber:
        return numbers_.contains(slot) && numbers_.at(slot).Is(pattern.number) &&
               (pattern.input == 0 || Bind(pattern.input, slot, match));
      case Pattern::Kind::kOneOf:
        return std::ranges::any_of(pattern.parts, [&](const Pattern& choice) {
          return Matches(choice, slot, lead, match);
        });
      default:
        return makers_.contains(slot) && MatchesStep(pattern, *makers_.at(slot), lead, match);
    }
  }

 private:
  struct KnownNumber {
    double value;
    DType dtype;

    // As near as its dtype comes.
    bool Is(double wanted) const {
      return Visit(dtype, [&]<class T>(T) { return CastTo<double>(CastTo<T>(wanted)) == value; }) ||
             value == static_cast<float>(wanted);
    }
  };

  static bool Bind(size_t input, Slot slot, Match& match) {
    if (match.inputs.size() <= input) match.inputs.resize(input + 1, kLeftOut);
    if (match.inputs[input] == kLeftOut) match.inputs[input] = slot;
    return match.inputs[input] == slot;
  }

  bool MatchesStep(const Pattern& pattern, const Step& step, std::string_view lead,
                   Match& match) const {
    if (step.type != pattern.type || step.inputs.size() != pattern.parts.size()) return false;
    // An op that comes twice in a pattern is one step.
    if (step.type == lead && match.lead != nullptr && match.lead != &step) return false;
    const size_t count = step.inputs.size();
    for (size_t turn = 0; turn < (step.type == "Add" || step.type == "Mul" ? 2 : 1); ++turn) {
      Match trial = match;
      if (step.type == lead) trial.lead = &step;
      size_t i = 0;
      while (i < count && Matches(pattern.parts[i], step.inputs[(i + turn) % count], lead, trial))
        ++i;
      if (i < count) continue;
      match = std::move(trial);
      return true;
    }
    return false;
  }

  void NoteNumber(Slot slot, const Stored& stored) {
    const auto* tensor = std::get_if<Tensor>(&stored);
    if (tensor == nullptr || !tensor->shape().empty() || KindOf(tensor->dtype()) != Kind::kFloat)
      return;
    numbers_[slot] = {
        Visit(tensor->dtype(), [&]<class T>(T) { return CastTo<double>(tensor->values<T>()[0]); }),
        tensor->dtype()};
  }

  absl::flat_hash_map<Slot, const Step*> makers_;
  absl::flat_hash_map<Slot, KnownNumber> numbers_;
};

}  // namespace

// The steps that a new one replaces stay, in case something else reads them.
void RecognisePatterns(Body& body) {
  static const std::vector<Rule> kRules = MakeRules();
  const Matcher matcher(body);
  std::vector<std::pair<Step*, Step>> replacements;
  for (Step& step : body.steps) {
    for (const auto& [pattern, replacement, lead] : kRules) {
      Matcher::Match match;
      if (step.outputs.size() != 1 || !matcher.Matches(pattern, step.outputs[0], lead, match))
        continue;
      replacements.emplace_back(&step, Step{&replacement, match.lead->opset, step.type, step.label,
                                            match.inputs, step.outputs, match.lead->attributes});
    }
  }
  for (auto& [step, replacement] : replacements) *step = std::move(replacement);
}

}  // namespace tensord::onnx
