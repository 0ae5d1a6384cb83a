#include "kernels/ops/equation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

#include <absl/strings/ascii.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// The best order of n operands takes 3^n steps to find.
constexpr size_t kMostForTheBestOrder = 8;

// The subscripts of an operand, or of the output.
struct Term {
  static absl::StatusOr<Term> Parse(std::string_view text) {
    Term term{std::string(text), text.find("...")};
    if (term.has_ellipsis()) term.letters.erase(term.ellipsis, 3);
    if (std::ranges::all_of(term.letters, absl::ascii_isalpha)) return term;
    return Error(Reason::kValue, R"(subscripts are letters and at most one "...", unlike {})",
                 Quote(text));
  }

  bool has_ellipsis() const { return ellipsis != std::string::npos; }

  // With that many axes for the ellipsis. They are numbered from the last, as they broadcast.
  Labels Expanded(size_t axes) const {
    Labels labels = letters;
    for (size_t i = 0; i < axes; ++i) labels.insert(ellipsis, 1, static_cast<char>(i));
    return labels;
  }

  std::string letters;
  size_t ellipsis;
};

std::string Describe(char label) {
  if (absl::ascii_isalpha(label)) return fmt::format("subscript '{}'", label);
  return fmt::format(R"(axis {} of "...")", -1 - label);
}

absl::Status AddInput(Equation& equation, std::string_view text, const Shape& shape) {
  const size_t index = equation.inputs.size();
  ASSIGN_OR_RETURN(const Term term, Term::Parse(text));
  const size_t named = term.letters.size();
  if (term.has_ellipsis() ? named > shape.size() : named != shape.size()) {
    return Error(Reason::kShape, "subscripts {} do not fit operand {}, of shape {}", Quote(text),
                 index, ToString(shape));
  }
  const Labels& labels = equation.inputs.emplace_back(term.Expanded(shape.size() - named));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const char label = labels[axis];
    if (shape[labels.find(label)] != shape[axis]) {
      return Error(Reason::kShape,
                   "{} is repeated for different extents of operand {}, of shape {}",
                   Describe(label), index, ToString(shape));
    }
    int64_t& extent = equation.extents[static_cast<uint8_t>(label)];
    if (extent == 1) extent = shape[axis];
    if (shape[axis] != 1 && shape[axis] != extent) {
      return Error(Reason::kShape, "{} has extent {} in operand {}, but {} in an earlier one",
                   Describe(label), shape[axis], index, extent);
    }
  }
  return absl::OkStatus();
}

// `all` has the labels of each operand in turn.
absl::StatusOr<Term> GivenOutput(std::string_view text, const Labels& all) {
  ASSIGN_OR_RETURN(const Term term, Term::Parse(text));
  for (size_t i = 0; i < term.letters.size(); ++i) {
    const char label = term.letters[i];
    if (term.letters.find(label) < i) {
      return Error(Reason::kValue, "{} is repeated in the output", Describe(label));
    }
    if (all.find(label) == Labels::npos) {
      return Error(Reason::kValue, "{} of the output is in no operand", Describe(label));
    }
  }
  if (!term.has_ellipsis() && all.find('\0') != Labels::npos) {
    return Error(Reason::kValue,
                 R"(the operands have axes for "...", so the output needs one too)");
  }
  return term;
}

Term ImpliedOutput(const Labels& all) {
  Term term{"", 0};
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) term.letters += label;
  }
  return term;
}

// Finds an order of low cost, which is the number of multiplications and of elements written.
class Orderer {
 public:
  using Pairs = std::vector<std::pair<size_t, size_t>>;

  Orderer(const Equation& equation, std::span<const LabelSet> operands)
      : equation_(equation), output_(SetOf(equation.output)), next_number_(operands.size()) {
    for (const LabelSet& labels : operands) left_.push_back({left_.size(), labels, SizeOf(labels)});
  }

  // What a greedy step looks for. The first suits networks, and the second chains.
  enum class Rule { kFreesMostMemory, kCostsLeast };

  // The cost, and the order.
  std::pair<double, Pairs> Run(Rule rule) && {
    double cost = 0;
    while (left_.size() > kMostForTheBestOrder) cost += TakeTheBestPair(rule);
    const std::vector<Subset> subsets = SolveSubsets();
    Follow(subsets, subsets.size() - 1);
    return {cost + subsets.back().cost, std::move(pairs_)};
  }

 private:
  struct Operand {
    size_t number;
    LabelSet labels;
    double size;
  };

  // Of the operands that are left, with a bit for each.
  struct Subset {
    LabelSet labels;
    // Those of their product.
    LabelSet kept;
    // The least for that product, and one of the two subsets that it is then made from.
    double cost = 0;
    size_t part = 0;
  };

  // It stays finite. Any size near that limit is refused later.
  double SizeOf(const LabelSet& labels) const {
    double size = 1;
    for (const size_t first : {0, 64}) {
      uint64_t bits = (labels >> first & LabelSet(UINT64_MAX)).to_ullong();
      for (; bits != 0; bits &= bits - 1) size *= equation_.extents[first + std::countr_zero(bits)];
    }
    return std::min(size, 1e300);
  }

  size_t Multiply(size_t a, size_t b) {
    pairs_.emplace_back(a, b);
    return next_number_++;
  }

  // Among the pairs that share a label, if there are any. Returns its cost.
  double TakeTheBestPair(Rule rule) {
    LabelSet once;
    LabelSet twice;
    LabelSet needed = output_;  // Even after the product of two that have it.
    for (const Operand& operand : left_) {
      needed |= twice & operand.labels;
      twice |= once & operand.labels;
      once |= operand.labels;
    }
    const auto kept = [&](const Operand& a, const Operand& b) {
      return (a.labels ^ b.labels) | (a.labels & b.labels & needed);
    };
    std::tuple<bool, double, double, size_t, size_t> best{true, HUGE_VAL, 0, 0, 1};
    for (size_t j = 1; j < left_.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const Operand& a = left_[i];
        const Operand& b = left_[j];
        const bool apart = (a.labels & b.labels).none();
        if (apart && !std::get<0>(best)) continue;
        const double written = SizeOf(kept(a, b));
        const double cost = SizeOf(a.labels | b.labels) + written;
        const double score = rule == Rule::kCostsLeast ? cost : written - a.size - b.size;
        best = std::min(best, {apart, score, cost, i, j});
      }
    }
    const auto [apart, score, cost, i, j] = best;
    const LabelSet labels = kept(left_[i], left_[j]);
    left_[i] = {Multiply(left_[i].number, left_[j].number), labels, SizeOf(labels)};
    left_.erase(left_.begin() + static_cast<ptrdiff_t>(j));
    return cost;
  }

  std::vector<Subset> SolveSubsets() const {
    std::vector<Subset> subsets(size_t{1} << left_.size());
    const size_t all = subsets.size() - 1;
    for (size_t set = 1; set <= all; ++set) {
      subsets[set].labels = subsets[set & (set - 1)].labels | left_[std::countr_zero(set)].labels;
    }
    for (size_t set = 1; set <= all; ++set) {
      Subset& whole = subsets[set];
      whole.kept = whole.labels & (subsets[all ^ set].labels | output_);
      // The part that lacks the last operand, so that each split comes once.
      const size_t others = set ^ std::bit_floor(set);
      const double written = SizeOf(whole.kept);
      for (size_t part = others; part > 0; part = (part - 1) & others) {
        const Subset& a = subsets[part];
        const Subset& b = subsets[set ^ part];
        const double cost = a.cost + b.cost + SizeOf(a.kept | b.kept) + written;
        if (whole.part == 0 || cost < whole.cost) whole = {whole.labels, whole.kept, cost, part};
      }
    }
    return subsets;
  }

  // Returns the number of the subset's product.
  size_t Follow(const std::vector<Subset>& subsets, size_t set) {
    const size_t part = subsets[set].part;
    if (part == 0) return left_[std::countr_zero(set)].number;
    const size_t first = Follow(subsets, part);
    return Multiply(first, Follow(subsets, set ^ part));
  }

  const Equation& equation_;
  LabelSet output_;
  std::vector<Operand> left_;
  size_t next_number_;
  Pairs pairs_;
};

}  // namespace

LabelSet SetOf(const Labels& labels) {
  LabelSet set;
  for (const char label : labels) set.set(static_cast<size_t>(label));
  return set;
}

absl::StatusOr<Equation> Equation::Parse(std::string_view text, std::span<const Shape> shapes) {
  std::string compact(text);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  std::string_view inputs = std::string_view(compact).substr(0, arrow);
  if (const size_t terms = std::ranges::count(inputs, ',') + 1; terms != shapes.size()) {
    return Error(Reason::kValue, "equation {} is for {}, but {} came", Quote(text),
                 Counted(terms, "operand"), shapes.size());
  }
  Equation equation;
  equation.extents.fill(1);
  Labels all;
  for (const Shape& shape : shapes) {
    const std::string_view term = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(term.size() + 1, inputs.size()));
    RETURN_IF_ERROR(AddInput(equation, term, shape));
    all += equation.inputs.back();
  }
  ASSIGN_OR_RETURN(const Term output, arrow == std::string::npos
                                          ? ImpliedOutput(all)
                                          : GivenOutput(compact.substr(arrow + 2), all));
  equation.output = output.Expanded((SetOf(all) & LabelSet((uint64_t{1} << kMaxRank) - 1)).count());
  RETURN_IF_ERROR(CheckShape(equation.ShapeOf(equation.output)));
  return equation;
}

Shape Equation::ShapeOf(const Labels& labels) const {
  Shape shape;
  for (const char label : labels) shape.push_back(ExtentOf(label));
  return shape;
}

std::vector<std::pair<size_t, size_t>> Equation::Order(std::span<const LabelSet> operands) const {
  using enum Orderer::Rule;
  const auto first = Orderer(*this, operands).Run(kFreesMostMemory);
  if (operands.size() <= kMostForTheBestOrder) return first.second;
  return std::min(first, Orderer(*this, operands).Run(kCostsLeast)).second;
}

}  // namespace tensord
