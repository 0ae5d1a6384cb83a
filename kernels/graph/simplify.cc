#include "kernels/graph/simplify.h"

#include <string_view>
#include <tuple>
#include <utility>

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include "kernels/core/errors.h"

namespace tensord {

template <class H>
H AbslHashValue(H state, const Term::Operand& operand) {
  return H::combine(std::move(state), operand.term, operand.layout.shape, operand.layout.strides);
}

namespace {

// What makes two terms the same.
auto IdentityOf(const Term& term) {
  std::string_view content;
  const Buffer* large = term.constant.get();
  if (large != nullptr && large->size() <= kSmallConstantBytes) {
    content = {reinterpret_cast<const char*>(large->data()), large->size()};
    large = nullptr;
  }
  return std::tuple_cat(std::tie(term.source, term.dtype, term.input, term.opcode, term.operands),
                        std::tuple(content, large));
}

// Hashes and compares terms by their index.
struct ByIdentity {
  const std::vector<Term>* terms;

  size_t operator()(int term) const { return absl::HashOf(IdentityOf((*terms)[term])); }
  bool operator()(int a, int b) const { return IdentityOf((*terms)[a]) == IdentityOf((*terms)[b]); }
};

// Whether a cast from `from` to `to` and on gives what a direct cast would.
bool IsWidening(DType from, DType to) {
  return from != to && KindOf(from) == KindOf(to) && Promote(from, to) == to;
}

class Simplifier final : public Emitter {
 public:
  explicit Simplifier(const Graph& graph) : graph_(graph) {}

  absl::StatusOr<Terms> Run(std::span<const InputType> inputs) && {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorType& type = inputs[i].tensor;
      values_.push_back(inputs[i].weak ? Weak(i, type.dtype) : Input(i, type));
    }
    for (node_ = 0; node_ < std::ssize(graph_.nodes); ++node_) {
      absl::StatusOr<Value> value = Lower(graph_.nodes[node_]);
      if (!value.ok()) return InContext(graph_.Describe(node_), value.status());
      values_.push_back(*std::move(value));
    }
    node_ = -1;
    for (const size_t output : graph_.outputs) {
      ASSIGN_OR_RETURN(const Value value, Strong(values_[output]));
      result_.outputs.push_back({RowMajor(value).id, {value.dtype, value.shape()}});
    }
    return std::move(result_);
  }

  Value Map(Opcode opcode, DType dtype, std::span<const Value> operands) override {
    const Shape& shape = operands[0].shape();
    Term term{.dtype = dtype, .count = ElementCount(shape), .opcode = opcode};
    if (term.count == 0) return Constant({{dtype, shape}, Buffer::OnHeap(0)});
    for (const Value& operand : operands) {
      term.operands.push_back({operand.id, operand.layout.Collapsed()});
    }
    if (opcode == Opcode::kCast) {
      Term::Operand& operand = term.operands[0];
      if (IsWholeWideningCast(operand)) operand = result_.terms[operand.term].operands[0];
      if (result_.terms[operand.term].dtype == dtype && result_.IsWhole(operand)) {
        return {operand.term, dtype, Layout::RowMajor(shape)};
      }
    }
    return Intern(std::move(term), shape);
  }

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

  absl::StatusOr<Value> Lower(const Graph::Node& node) {
    std::vector<Value> operands;
    for (const Graph::Operand& operand : node.operands) {
      operands.push_back(ValueOf(operand));
      if (node.op->promotes) continue;
      ASSIGN_OR_RETURN(operands.back(), Strong(operands.back()));
    }
    return node.op->lower({*this, operands, node.attributes});
  }

  Value ValueOf(const Graph::Operand& operand) {
    if (const auto* constant = std::get_if<Tensor>(&operand)) return Constant(*constant);
    if (const auto* scalar = std::get_if<Scalar>(&operand)) {
      return Weak(*scalar, scalar->default_dtype());
    }
    return values_[std::get<Graph::Reference>(operand).value];
  }

  absl::StatusOr<Value> Strong(const Value& value) {
    return value.weak ? Convert(value, value.dtype) : value;
  }

  Value Weak(ScalarSource source, DType default_dtype) {
    scalars_.push_back(source);
    return {static_cast<int>(scalars_.size()) - 1, default_dtype, {}, /*weak=*/true};
  }

  Value Input(size_t input, const TensorType& type) {
    return Intern({.source = Term::Source::kInput,
                   .dtype = type.dtype,
                   .count = type.count(),
                   .input = input},
                  type.shape);
  }

  Value Constant(const Tensor& tensor) {
    return Intern({.source = Term::Source::kConstant,
                   .dtype = tensor.dtype(),
                   .count = tensor.type().count(),
                   .constant = tensor.buffer()},
                  tensor.shape());
  }

  // Adds `term` unless its equal is there already.
  Value Intern(Term term, const Shape& shape) {
    const DType dtype = term.dtype;
    term.node = node_;
    result_.terms.push_back(std::move(term));
    const auto [id, is_new] = known_.insert(static_cast<int>(result_.terms.size()) - 1);
    if (!is_new) result_.terms.pop_back();
    return {*id, dtype, Layout::RowMajor(shape)};
  }

  bool IsWholeWideningCast(const Term::Operand& operand) const {
    const Term& term = result_.terms[operand.term];
    return term.source == Term::Source::kMap && term.opcode == Opcode::kCast &&
           result_.IsWhole(operand) &&
           IsWidening(result_.terms[term.operands[0].term].dtype, term.dtype);
  }

  const Graph& graph_;
  Terms result_;
  absl::flat_hash_set<int, ByIdentity, ByIdentity> known_{0, ByIdentity{&result_.terms},
                                                          ByIdentity{&result_.terms}};
  std::vector<Value> values_;          // By the graph's numbering.
  std::vector<ScalarSource> scalars_;  // By the id of a weak value.
  int node_ = -1;
};

}  // namespace

absl::StatusOr<Terms> Simplify(const Graph& graph, std::span<const InputType> inputs) {
  return Simplifier(graph).Run(inputs);
}

}  // namespace tensord
