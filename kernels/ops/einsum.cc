// einsum: diagonals become views, and the operands are then multiplied a pair at a time.
#include <algorithm>
#include <cstdlib>

#include "kernels/core/errors.h"
#include "kernels/ops/equation.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/product.h"

namespace tensord {
namespace {

constexpr size_t kMostOperands = 64;

// Those of `labels` that are in `set`.
Labels Among(Labels labels, const LabelSet& set) {
  std::erase_if(labels, [&](char label) { return !set[static_cast<size_t>(label)]; });
  return labels;
}

// An operand or a product. Its labels are distinct and in the order in which its axes lie in
// memory, and none has an extent of 1.
struct Labelled {
  Labels labels;
  Value value;

  LabelSet set() const { return SetOf(labels); }
};

class Contraction {
 public:
  // Sums and products are made in `dtype`.
  Contraction(const Equation& equation, DType dtype) : equation_(equation), dtype_(dtype) {}

  // No operand is empty.
  absl::StatusOr<Value> Run(std::span<const Value> given) {
    for (size_t i = 0; i < given.size(); ++i) {
      operands_.push_back(Diagonal(given[i], equation_.inputs[i]));
    }
    std::vector<LabelSet> sets;
    for (Labelled& operand : operands_) {
      const Labelled x = std::exchange(operand, {});
      operand = Summed(x, Needed());
      sets.push_back(operand.set());
    }
    for (const auto& [i, j] : equation_.Order(sets)) {
      const Labelled a = std::exchange(operands_[i], {});
      const Labelled b = std::exchange(operands_[j], {});
      ASSIGN_OR_RETURN(Labelled product, Multiplied(a, b, Needed()));
      operands_.push_back(std::move(product));
    }
    return Arranged(operands_.back(), equation_.output);
  }

 private:
  LabelSet Needed() const {
    LabelSet needed = SetOf(equation_.output);
    for (const Labelled& operand : operands_) needed |= operand.set();
    return needed;
  }

  int64_t CountOf(const Labels& labels) const { return ElementCount(equation_.ShapeOf(labels)); }

  // A view with an axis for each of `labels`. It repeats along those that x lacks.
  Value Arranged(const Labelled& x, const Labels& labels) const {
    Layout layout{equation_.ShapeOf(labels), std::vector<int64_t>(labels.size()),
                  x.value.layout.offset};
    for (size_t axis = 0; axis < x.labels.size(); ++axis) {
      const size_t place = labels.find(x.labels[axis]);
      if (place == Labels::npos || x.value.shape()[axis] == 1) continue;
      layout.strides[place] += x.value.layout.strides[axis];
    }
    return x.value.ViewedAs(std::move(layout));
  }

  Labelled Diagonal(const Value& x, const Labels& given) const {
    Labels labels;
    for (size_t axis = 0; axis < given.size(); ++axis) {
      if (x.shape()[axis] > 1 && given.find(given[axis]) == axis) labels += given[axis];
    }
    const std::vector<int64_t> strides = Arranged({given, x}, labels).layout.strides;
    Labels sorted = labels;
    std::ranges::stable_sort(sorted, std::greater(),
                             [&](char label) { return std::abs(strides[labels.find(label)]); });
    return {sorted, Arranged({given, x}, sorted)};
  }

  Labelled Summed(const Labelled& x, const LabelSet& needed) const {
    const Labels kept = Among(x.labels, needed);
    if (kept == x.labels) return x;
    Axes axes;
    for (const char label : x.labels) axes.push_back(kept.find(label) == Labels::npos);
    const Value sums = ReduceOver(Opcode::kAdd, Cast(x.value, dtype_), axes);
    return {kept, Reshape(sums, equation_.ShapeOf(kept))};
  }

  // The output's labels come first, and in its order, so that the last product need not be turned.
  Labels InTheOutputsOrder(Labels labels) const {
    std::ranges::stable_sort(labels, {}, [&](char label) { return equation_.output.find(label); });
    return labels;
  }

  absl::StatusOr<Labelled> Multiplied(const Labelled& a, const Labelled& b,
                                      const LabelSet& needed) const {
    const Labels all = a.labels + Among(b.labels, ~a.set());
    const Labels kept = InTheOutputsOrder(Among(all, needed));
    RETURN_IF_ERROR(InContext("a product on the way", CheckShape(equation_.ShapeOf(kept))));
    const Labelled& larger = a.value.count() >= b.value.count() ? a : b;
    if (kept.size() < all.size() && larger.labels.size() < all.size()) {
      const Labels free = Among(kept, a.set() ^ b.set());
      const Labels depth = Among(larger.labels, ~needed);
      return a.labels.find(free.back()) == Labels::npos ? MatrixProduct(a, b, kept, depth)
                                                        : MatrixProduct(b, a, kept, depth);
    }
    // Nothing is summed, or one operand has all the labels. One fused pass then does it.
    const Labels& labels = kept.size() == all.size() ? kept : larger.labels;
    const auto spread = [&](const Labelled& x) { return Cast(Arranged(x, labels), dtype_); };
    return Summed({labels, spread(a) * spread(b)}, needed);
  }

  // The labels that make the rows or the columns of the matrices of x. If no stride covers them
  // all, the first are left to the batch, which saves a copy, as long as the matrices stay large.
  Labels Side(const Labelled& x, const Labelled& other) const {
    constexpr int64_t kLargeSide = 64;
    Labels own = Among(x.labels, ~other.set());
    for (Labels side = own; CountOf(side) >= kLargeSide; side.erase(0, 1)) {
      if (Arranged(x, side).layout.Collapsed().shape.size() == 1) return side;
    }
    return own;
  }

  absl::StatusOr<Labelled> MatrixProduct(const Labelled& a, const Labelled& b, const Labels& kept,
                                         const Labels& depth) const {
    const Labels rows = Side(a, b);
    const Labels columns = Side(b, a);
    const Labels batch = Among(kept, ~SetOf(rows + columns));
    const auto matrices = [&](const Labelled& x, const Labels& down, const Labels& across) {
      Shape shape = equation_.ShapeOf(batch);
      for (size_t axis = 0; axis < batch.size(); ++axis) {
        if (x.labels.find(batch[axis]) == Labels::npos) shape[axis] = 1;
      }
      shape.insert(shape.end(), {CountOf(down), CountOf(across)});
      const Value arranged = Arranged(x, Among(batch, x.set()) + down + across);
      // cuBLAS takes two factors of a half type, but not one.
      return Reshape(a.value.dtype == b.value.dtype ? arranged : Cast(arranged, dtype_), shape);
    };
    ASSIGN_OR_RETURN(const Value product,
                     Product({matrices(a, rows, depth), matrices(b, depth, columns), dtype_}));
    const Labels labels = batch + rows + columns;
    return Labelled{labels, Reshape(product, equation_.ShapeOf(labels))};
  }

  const Equation& equation_;
  DType dtype_;
  // The operands, and then the products. One that has been used is empty.
  std::vector<Labelled> operands_;
};

Lowered Einsum(const OpCall& call) {
  if (call.operands.size() > kMostOperands) {
    return Error(Reason::kLimit, "takes up to {} operands, not {}", kMostOperands,
                 call.operands.size());
  }
  std::vector<Shape> shapes;
  for (const Value& x : call.operands) shapes.push_back(x.shape());
  ASSIGN_OR_RETURN(const Equation equation,
                   Equation::Parse(call.Get<std::string>("equation"), shapes));
  ASSIGN_OR_RETURN(const DType common, call.CommonDType(call.operands));
  const DType dtype = call.DTypeOr(common);
  std::vector<Value> operands;
  for (const Value& x : call.operands) {
    if (x.count() == 0) return Filled(call.emit, {dtype, equation.ShapeOf(equation.output)}, 0);
    operands.push_back(Cast(x, dtype));
  }
  ASSIGN_OR_RETURN(const Value result, Contraction(equation, Widened(dtype)).Run(operands));
  return Cast(result, dtype);
}

}  // namespace

std::vector<Op> EinsumOps() {
  using Spec = AttributeSpec;
  return {
      {"einsum",
       "Sums of products over the axes that an equation such as `ij,jk->ik` leaves out.",
       {"operands..."},
       {Spec::Required("equation", AttributeType::kString),
        Spec::Optional("dtype", AttributeType::kDType)},
       Einsum},
  };
}

}  // namespace tensord
