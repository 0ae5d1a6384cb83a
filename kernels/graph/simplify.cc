#include "kernels/graph/simplify.h"

#include <string_view>
#include <tuple>
#include <utility>

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"

namespace tensord {

template <class H>
H AbslHashValue(H state, const Term::Operand& operand) {
  return H::combine(std::move(state), operand.term, operand.layout.shape, operand.layout.strides,
                    operand.layout.offset);
}

namespace {

// What makes two terms with equal primitives the same.
auto IdentityOf(const Term& term) {
  std::string_view content;
  const Buffer* large = term.constant.get();
  if (large != nullptr && large->size() <= kSmallConstantBytes) {
    content = {reinterpret_cast<const char*>(large->data()), large->size()};
    large = nullptr;
  }
  return std::tuple_cat(std::tie(term.source, term.dtype, term.count, term.index, term.opcode,
                                 term.base, term.operands),
                        std::tuple(content, large));
}

// Hashes and compares terms by their index.
struct ByIdentity {
  const std::vector<Term>* terms;

  size_t operator()(int term) const { return absl::HashOf(IdentityOf((*terms)[term])); }
  bool operator()(int a, int b) const {
    return IdentityOf((*terms)[a]) == IdentityOf((*terms)[b]) &&
           (*terms)[a].primitive == (*terms)[b].primitive;
  }
};

// Whether a cast from `from` to `to` and on gives what a direct cast would.
bool IsWidening(DType from, DType to) {
  return from != to && KindOf(from) == KindOf(to) && Promote(from, to) == to;
}

// What a term takes through all passes, by measurement. Any but a map's becomes a step of its own.
size_t PlanningBytes(const Term& term) {
  size_t bytes = term.is_map() ? 768 : 1792;
  for (const Term::Operand& operand : term.operands)
    bytes += 192 + 32 * operand.layout.shape.size();
  return bytes;
}

class Simplifier final : public Emitter {
 public:
  Simplifier(const Graph& graph, std::span<const InputType> inputs, const PlanOptions& options)
      : graph_(graph), inputs_(inputs), options_(options) {}

  absl::StatusOr<Terms> LowerAll() && {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) values_.push_back(ValueOfInput(i));
    for (node_ = 0; node_ < std::ssize(graph_.nodes); ++node_) {
      const absl::Status status = Lower(graph_.nodes[node_]);
      if (result_.measures) return std::move(result_);
      if (!status.ok()) return InContext(graph_.Describe(node_), status);
      RETURN_IF_ERROR(ReportGrowth());
    }
    node_ = -1;
    if (graph_.is_eager()) {
      for (size_t i = graph_.inputs.size(); i < values_.size(); ++i) RETURN_IF_ERROR(AddOutput(i));
    }
    for (const size_t output : graph_.outputs) RETURN_IF_ERROR(AddOutput(output));
    return std::move(result_);
  }

  Value Map(Opcode opcode, DType dtype, std::span<const Value> operands) override {
    const Shape& shape = operands[0].shape();
    Term term{.dtype = dtype, .count = ElementCount(shape), .opcode = opcode};
    if (term.count == 0) return Constant({{dtype, shape}, Buffer::OnHeap(0)});
    AddOperands(operands, term);
    if (opcode == Opcode::kCast) {
      Term::Operand& operand = term.operands[0];
      if (IsWholeWideningCast(operand)) operand = result_.terms[operand.term].operands[0];
      if (result_.terms[operand.term].dtype == dtype && result_.IsWhole(operand)) {
        return {this, operand.term, dtype, Layout::RowMajor(shape)};
      }
    }
    return Intern(std::move(term), shape);
  }

  Value Run(const Primitive& primitive, const TensorType& result,
            std::span<const Value> operands) override {
    Term term{.dtype = result.dtype, .count = result.count(), .primitive = primitive};
    AddOperands(operands, term);
    return Intern(std::move(term), result.shape);
  }

  Value Scatter(const Value& base, const TensorType& result,
                std::span<const Value> operands) override {
    Term term{.dtype = result.dtype,
              .count = result.count(),
              .primitive = tensord::Scatter(),
              .base = base.given() ? base.id : -1};
    AddOperands(operands, term);
    return Intern(std::move(term), result.shape);
  }

  Value Positions(Layout layout, DType dtype) override {
    return Intern({.source = Term::Source::kPositions, .dtype = dtype}, {})
        .ViewedAs(std::move(layout));
  }

  Value Constant(const Tensor& tensor) override {
    return Intern({.source = Term::Source::kConstant,
                   .dtype = tensor.dtype(),
                   .count = tensor.type().count(),
                   .constant = tensor.buffer()},
                  tensor.shape());
  }

  Value Copy(const Value& x) override {
    if (x.count() == 0) return RowMajor(x);
    Term term{.dtype = x.dtype, .count = x.count(), .index = result_.terms.size()};
    AddOperands({&x, 1}, term);
    return Intern(std::move(term), x.shape());
  }

  absl::Status Require(const Value& integer, Requirement requirement) override {
    if (const std::byte* known = Known(integer)) return requirement.Check(integer.dtype, known);
    Term term{.source = Term::Source::kCheck,
              .dtype = integer.dtype,
              .index = result_.requirements.size()};
    const Value alone = RowMajor(integer);
    AddOperands({&alone, 1}, term);
    result_.requirements.push_back(std::move(requirement));
    Intern(std::move(term), {});
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> Measure(const Value& integer, std::span<Value* const> kept) override {
    if (const std::byte* known = Known(integer)) {
      return Visit(integer.dtype,
                   [&]<class T>(T) { return CastTo<int64_t>(*reinterpret_cast<const T*>(known)); });
    }
    if (!graph_.is_eager()) {
      return Error(Reason::kShape,
                   "its result's shape depends on its data, so it cannot be in a graph; call it by "
                   "itself");
    }
    result_.measures = !options_.measured;
    if (result_.measures)
      result_.outputs.push_back({RowMajor(Cast(integer, DType::kInt64)).id, {DType::kInt64, {}}});
    size_t input = graph_.inputs.size();
    for (Value* value : kept) {
      const Term& term = result_.terms[value->id];
      if (term.source != Term::Source::kComputed) continue;
      const TensorType type{term.dtype, {term.count}};
      if (result_.measures) {
        result_.outputs.push_back({value->id, type});
      } else {
        value->id = Input(input++, type).id;
      }
    }
    if (options_.measured) return *options_.measured;
    return absl::AbortedError("");
  }

  int64_t sorted_at_once() const override { return options_.sorted_at_once; }

  absl::StatusOr<Value> Convert(const Value& weak, DType dtype) override {
    if (const size_t* input = std::get_if<size_t>(&scalars_[weak.id])) {
      return Input(*input, {dtype, {}});
    }
    ASSIGN_OR_RETURN(const Tensor tensor, std::get<Scalar>(scalars_[weak.id]).ToTensor(dtype));
    return Constant(tensor);
  }

 private:
  // The index of a graph input, or a literal.
  using ScalarSource = std::variant<size_t, Scalar>;

  absl::Status Lower(const Graph::Node& node) {
    const Op& op = *node.op;
    std::vector<Value> operands;
    for (const Graph::Operand& operand : node.operands) {
      operands.push_back(ValueOf(operand));
      if (op.promotes || !operands.back().weak) continue;
      ASSIGN_OR_RETURN(operands.back(), Strong(operands.back()));
    }
    operands.resize(std::max(operands.size(), op.inputs.size()));
    const OpCall call{op, *this, operands, node.attributes};
    if (!op.promotes && !operands.empty()) RETURN_IF_ERROR(call.CheckDType(operands[0].dtype));
    ASSIGN_OR_RETURN(Values results, op.lower(call));
    if (!graph_.is_eager()) RETURN_IF_ERROR(node.CheckResultCount(results.size()));
    std::ranges::move(results, std::back_inserter(values_));
    return absl::OkStatus();
  }

  absl::Status AddOutput(size_t number) {
    ASSIGN_OR_RETURN(const Value value, Strong(values_[number]));
    const Term& term = result_.terms[value.id];
    Output output{value.id, {value.dtype, value.shape()}};
    if (term.source == Term::Source::kInput && inputs_[term.index].resident &&
        output.type.bytes() > options_.views_above &&
        !result_.IsWhole({value.id, value.layout.Collapsed()})) {
      output.view = View{value.layout, term.count};
    } else {
      output.term = RowMajor(value).id;
    }
    result_.outputs.push_back(std::move(output));
    return ReportGrowth();
  }

  // Also when much has been emitted that was known already, so that a stop is noticed.
  absl::Status ReportGrowth() {
    constexpr size_t kBetweenReports = 1 << 14;
    const size_t size = std::max(
        term_bytes_, kPlanningBytesPerValue * std::max(values_.size(), result_.outputs.size()));
    if (!options_.on_growth || (size < reported_ && emitted_ < kBetweenReports))
      return absl::OkStatus();
    if (size >= reported_) reported_ = size + size / 4;
    emitted_ = 0;
    return options_.on_growth(reported_);
  }

  Value ValueOf(const Graph::Operand& operand) {
    if (const auto* constant = std::get_if<Tensor>(&operand)) return Constant(*constant);
    if (const auto* scalar = std::get_if<Scalar>(&operand)) {
      return Weak(*scalar, scalar->default_dtype(), scalar->IntegersThatHoldIt());
    }
    const auto* reference = std::get_if<Graph::Reference>(&operand);
    return reference != nullptr ? values_[reference->value] : Value();
  }

  Value ValueOfInput(size_t index) {
    const InputType& input = inputs_[index];
    if (input.absent) return {};
    if (input.weak) return Weak(index, input.tensor.dtype, input.held_by);
    if (!input.view) return Input(index, input.tensor);
    return Input(index, {input.tensor.dtype, {input.view->buffer_count}})
        .ViewedAs(input.view->layout);
  }

  Value Weak(ScalarSource source, DType default_dtype, uint8_t held_by) {
    scalars_.push_back(source);
    return {this, static_cast<int>(scalars_.size()) - 1, default_dtype, {}, /*weak=*/true, held_by};
  }

  Value Input(size_t index, const TensorType& type) {
    return Intern({.source = Term::Source::kInput,
                   .dtype = type.dtype,
                   .count = type.count(),
                   .index = index},
                  type.shape);
  }

  // A single element, if it is a constant's.
  const std::byte* Known(const Value& value) const {
    const BufferPtr& constant = result_.terms[value.id].constant;
    return constant ? constant->data() + value.layout.offset * SizeOf(value.dtype) : nullptr;
  }

  static void AddOperands(std::span<const Value> operands, Term& term) {
    const bool as_it_is = std::holds_alternative<Matmul>(term.primitive);
    for (const Value& x : operands) {
      term.operands.push_back({x.id, as_it_is ? x.layout : x.layout.Collapsed()});
    }
  }

  // Adds `term` unless its equal is there already.
  Value Intern(Term term, const Shape& shape) {
    const DType dtype = term.dtype;
    term.node = node_;
    ++emitted_;
    result_.terms.push_back(std::move(term));
    const auto [id, is_new] = known_.insert(static_cast<int>(result_.terms.size()) - 1);
    if (is_new) {
      term_bytes_ += PlanningBytes(result_.terms.back());
    } else {
      result_.terms.pop_back();
    }
    return {this, *id, dtype, Layout::RowMajor(shape)};
  }

  bool IsWholeWideningCast(const Term::Operand& operand) const {
    const Term& term = result_.terms[operand.term];
    return term.is_map() && term.opcode == Opcode::kCast && result_.IsWhole(operand) &&
           IsWidening(result_.terms[term.operands[0].term].dtype, term.dtype);
  }

  const Graph& graph_;
  std::span<const InputType> inputs_;
  const PlanOptions& options_;
  Terms result_;
  absl::flat_hash_set<int, ByIdentity, ByIdentity> known_{0, ByIdentity{&result_.terms},
                                                          ByIdentity{&result_.terms}};
  std::vector<Value> values_;          // By the graph's numbering.
  std::vector<ScalarSource> scalars_;  // By the id of a weak value.
  int node_ = -1;
  size_t term_bytes_ = 0;
  size_t reported_ = 256 * kPlanningBytesPerValue;
  size_t emitted_ = 0;  // Since the last report.
};

}  // namespace

absl::StatusOr<Terms> Simplify(const Graph& graph, std::span<const InputType> inputs,
                               const PlanOptions& options) {
  return Simplifier(graph, inputs, options).LowerAll();
}

}  // namespace tensord
