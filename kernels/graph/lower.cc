#include "kernels/graph/lower.h"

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

// What tells apart origins of one kind, but for their primitives.
struct Identify {
  using Identity = std::tuple<size_t, std::string_view, const void*>;

  Identity operator()(const Term::Input& input) const { return {input.index, {}, nullptr}; }
  Identity operator()(const Term::Constant& constant) const {
    const Buffer& buffer = *constant.buffer;
    if (buffer.size() > kSmallConstantBytes) return {0, {}, &buffer};
    return {0, {reinterpret_cast<const char*>(buffer.data()), buffer.size()}, nullptr};
  }
  Identity operator()(const Term::Elementwise& map) const {
    return {static_cast<size_t>(map.opcode), {}, nullptr};
  }
  Identity operator()(const Term::Application& call) const {
    return {call.base ? static_cast<size_t>(*call.base) : SIZE_MAX, {}, nullptr};
  }
  Identity operator()(const auto& /*other*/) const { return {}; }
};

auto IdentityOf(const Term& term) {
  return std::tuple_cat(std::tie(term.dtype, term.count, term.operands),
                        std::tuple(term.origin.index()), std::visit(Identify(), term.origin));
}

// Hashes and compares terms by their ids.
struct ByIdentity {
  const Terms* terms;

  size_t operator()(TermId term) const { return absl::HashOf(IdentityOf((*terms)[term])); }
  bool operator()(TermId a, TermId b) const {
    if (IdentityOf((*terms)[a]) != IdentityOf((*terms)[b])) return false;
    const auto* call = (*terms)[a].As<Term::Application>();
    return call == nullptr || call->primitive == (*terms)[b].As<Term::Application>()->primitive;
  }
};

// Whether a cast from `from` to `to` and on gives what a direct cast would.
bool IsWidening(DType from, DType to) {
  return from != to && KindOf(from) == KindOf(to) && Promote(from, to) == to;
}

// What a term takes through all passes, by measurement. Any but a map's becomes a step of its own.
size_t PlanningBytes(const Term& term) {
  size_t bytes = term.is_map() ? 768 : 2560;
  for (const Term::Operand& operand : term.operands)
    bytes += 192 + 32 * operand.layout.shape.size();
  return bytes;
}

TermId TermOf(const Value& value) { return TermId{value.id}; }

std::vector<Term::Operand> OperandsOf(std::span<const Value> values,
                                      Reads reads = Reads::kProgram) {
  std::vector<Term::Operand> operands;
  operands.reserve(values.size());
  for (const Value& x : values) {
    operands.push_back({TermOf(x), reads == Reads::kMatrices ? x.layout : x.layout.Collapsed()});
  }
  return operands;
}

class Lowerer final : public Emitter {
 public:
  Lowerer(const Graph& graph, std::span<const InputType> inputs, const Abilities& abilities,
          const PlanOptions& options)
      : graph_(graph), inputs_(inputs), abilities_(abilities), options_(options) {}

  absl::StatusOr<Terms> LowerAll() && {
    for (size_t i = 0; i < inputs_.size(); ++i) values_.push_back(ValueOfInput(i));
    for (node_ = 0; node_ < std::ssize(graph_.nodes); ++node_) {
      const Graph::Node& node = graph_.nodes[node_];
      if (const absl::Status status = LowerNode(node); !status.ok()) {
        return InContext(node.Describe(), status);
      }
      RETURN_IF_ERROR(ReportGrowth());
    }
    for (const auto [value, use] : graph_.outputs) RETURN_IF_ERROR(AddOutput(values_[value], use));
    for (const Value& value : unnamed_) RETURN_IF_ERROR(AddOutput(value, Graph::Use::kResult));
    return std::move(terms_);
  }

  Value Map(Opcode opcode, DType dtype, std::span<const Value> operands) override {
    const Shape& shape = operands[0].shape();
    if (ElementCount(shape) == 0) return Constant({{dtype, shape}, Buffer::OnHeap(0)});
    Term term{Term::Elementwise{opcode}, dtype, ElementCount(shape), OperandsOf(operands)};
    for (size_t i = opcode == Opcode::kGather ? 1 : 0; i < operands.size(); ++i) {
      const auto reads_it_whole = [&](const Term::Operand& other) {
        return other.term == TermOf(operands[i]) && terms_.IsWhole(other);
      };
      if (std::ranges::any_of(term.operands, reads_it_whole))
        SetAside(operands[i], term.operands[i]);
    }
    if (opcode == Opcode::kCast) {
      Term::Operand& operand = term.operands[0];
      if (IsWholeWideningCast(operand)) operand = terms_[operand.term].operands[0];
      if (terms_[operand.term].dtype == dtype && terms_.IsWhole(operand)) {
        return RowMajorValue(operand.term, shape);
      }
    }
    return RowMajorValue(Intern(std::move(term)), shape);
  }

  std::vector<Value> RunForAll(const Primitive& primitive, std::span<const TensorType> results,
                               std::span<const Value> operands, Diagnosis diagnosis) override {
    const auto count = static_cast<int>(results.size());
    const TensorType first = count > 0 ? results[0] : TensorType{DType::kBool, {0}};
    const size_t known = terms_.size();
    const TermId call =
        Intern({Term::Application{primitive, count, {}, std::move(diagnosis)}, first.dtype,
                first.count(), OperandsOf(operands, TraitsOf(primitive).reads)});
    for (int i = 1; i < count && terms_.size() > known; ++i) {
      Add({Term::OtherResult{call}, results[i].dtype, results[i].count()});
    }
    std::vector<Value> values;
    values.reserve(count);
    for (int i = 0; i < count; ++i) values.push_back(RowMajorValue(call + i, results[i].shape));
    return values;
  }

  Value RunInto(const Value& base, const Primitive& primitive, const TensorType& result,
                std::span<const Value> operands) override {
    Term::Application call{primitive};
    const Reads reads = TraitsOf(primitive).reads;
    std::vector<Term::Operand> read = OperandsOf(operands, reads);
    for (size_t i = 0; i < (reads == Reads::kProgram ? 1 : read.size()); ++i) {
      const bool is_an_old_value =
          bases_.contains(TermOf(operands[i])) && operands[i].id != base.id;
      if (is_an_old_value) SetAside(operands[i], read[i]);
    }
    if (base.given()) bases_.insert(call.base.emplace(TermOf(base)));
    return RowMajorValue(Intern({std::move(call), result.dtype, result.count(), std::move(read)}),
                         result.shape);
  }

  Value Positions(Layout layout, DType dtype) override {
    return RowMajorValue(Intern({Term::Positions(), dtype}), {}).ViewedAs(std::move(layout));
  }

  Value Constant(const Tensor& tensor) override {
    return RowMajorValue(
        Intern({Term::Constant{tensor.buffer()}, tensor.dtype(), tensor.type().count()}),
        tensor.shape());
  }

  Value Copy(const Value& x) override {
    if (x.count() == 0) return RowMajor(x);
    return RowMajorValue(Add({Term::Copy(), x.dtype, x.count(), OperandsOf({&x, 1})}), x.shape());
  }

  bool IsInMemory(const Value& x) const override {
    const Term& term = terms_[TermOf(x)];
    if (term.As<Term::Positions>() != nullptr) return false;
    return term.As<Term::Elementwise>() == nullptr ||
           !terms_.IsWhole({TermOf(x), x.layout.Collapsed()});
  }

  absl::StatusOr<bool> RequireOnHost(const Value& integers,
                                     const Requirement& requirement) override {
    const Term& term = terms_[TermOf(integers)];
    if (const auto* input = term.As<Term::Input>();
        input != nullptr && std::holds_alternative<ScalarInput>(inputs_[input->index])) {
      terms_.preconditions.push_back({TermOf(integers), requirement, node_});
      term_bytes_ += PlanningBytes(term);
      return true;
    }
    const auto* constant = term.As<Term::Constant>();
    if (constant == nullptr || integers.count() > int64_t{kSmallConstantBytes}) return false;
    for (int64_t i = 0; i < integers.count(); ++i) {
      const int64_t offset = integers.layout.OffsetOf(i) * SizeOf(integers.dtype);
      RETURN_IF_ERROR(requirement.Check(integers.dtype, constant->buffer->data() + offset));
    }
    return true;
  }

  const Abilities& abilities() const override { return abilities_; }

  absl::StatusOr<Value> Convert(const Value& weak, DType dtype) override {
    if (const size_t* input = std::get_if<size_t>(&scalars_[weak.id])) {
      return RowMajorValue(
          Intern({Term::Input{*input, Home::kHost, Ownership::kBorrowed}, dtype, 1}), {});
    }
    ASSIGN_OR_RETURN(const Tensor tensor, std::get<Scalar>(scalars_[weak.id]).ToTensor(dtype));
    return Constant(tensor);
  }

 private:
  // The index of a graph input, or a literal.
  using ScalarSource = std::variant<size_t, Scalar>;

  absl::Status LowerNode(const Graph::Node& node) {
    const Op& op = *node.op;
    std::vector<Value> operands;
    for (const Graph::Operand& operand : node.operands) {
      operands.push_back(ValueOf(operand));
      if (op.promotes || !operands.back().weak) continue;
      ASSIGN_OR_RETURN(operands.back(), Strong(operands.back()));
    }
    operands.resize(std::max(operands.size(), op.inputs.size()));
    OpCall call{op, *this, operands, node.attributes};
    if (!op.promotes && !operands.empty()) RETURN_IF_ERROR(call.CheckDType(operands[0].dtype));

    std::vector<Value> measurement;  // The extent, and then what is kept.
    for (const size_t value : node.measurement) measurement.push_back(values_[value]);
    if (op.measure != nullptr && measurement.empty()) {
      ASSIGN_OR_RETURN(const Measurement measured, op.measure(call));
      measurement.assign(Graph::Node::kMeasurementValues, measured.extent);
      std::ranges::copy(measured.kept, measurement.begin() + 1);
    }
    if (node.only_measures) {
      std::ranges::move(measurement, std::back_inserter(values_));
      return absl::OkStatus();
    }
    if (!measurement.empty()) {
      call.extent = ValueOfExtent(measurement[0]);
      call.kept = std::span(measurement).subspan(1);
    }

    ASSIGN_OR_RETURN(const Values results, op.lower(call));
    if (!node.names.empty()) RETURN_IF_ERROR(node.CheckResultCount(results.size()));
    for (const Value& result : results) {
      ASSIGN_OR_RETURN((node.names.empty() ? unnamed_ : values_).emplace_back(), Strong(result));
    }
    return absl::OkStatus();
  }

  // For a read that would keep a session's tensor from being written over. If it takes only a small
  // part, it reads a copy of that, which can be made first.
  void SetAside(const Value& x, Term::Operand& operand) {
    constexpr int64_t kSmallShare = 8;
    const auto* input = terms_[TermOf(x)].As<Term::Input>();
    if (input == nullptr || input->home != Home::kSession ||
        input->ownership == Ownership::kBorrowed) {
      return;
    }
    Value part = x;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (x.layout.strides[axis] == 0) part.layout.shape[axis] = 1;
    }
    if (part.count() > terms_[TermOf(x)].count / kSmallShare) return;
    const Value copy = BroadcastTo(Copy(part), x.shape());
    operand = {TermOf(copy), copy.layout.Collapsed()};
  }

  int64_t ValueOfExtent(const Value& extent) const {
    const auto* constant = terms_[TermOf(extent)].As<Term::Constant>();
    if (constant == nullptr) return options_.assumed_extent.value_or(0);
    return Visit(extent.dtype, [&]<class T>(T) {
      return CastTo<int64_t>(
          reinterpret_cast<const T*>(constant->buffer->data())[extent.layout.offset]);
    });
  }

  absl::Status AddOutput(const Value& given, Graph::Use use) {
    node_ = kNoNode;
    ASSIGN_OR_RETURN(Value value, Strong(given));
    if (use == Graph::Use::kExtent) {
      node_ = terms_[TermOf(value)].node;
      value = Cast(value, DType::kInt64);
    }
    Terms::Output output{TermOf(value), {value.dtype, value.shape()}};
    if (StaysAView(value, use)) {
      output.view = View{value.layout, terms_[output.term].count};
    } else {
      output.term = TermOf(RowMajor(value));
    }
    terms_.outputs.push_back(std::move(output));
    return ReportGrowth();
  }

  bool StaysAView(const Value& value, Graph::Use use) const {
    const Term& term = terms_[TermOf(value)];
    if (value.count() == 0 || terms_.IsWhole({TermOf(value), value.layout.Collapsed()}))
      return false;
    if (use == Graph::Use::kCarried) return term.As<Term::Positions>() == nullptr;
    const auto* input = term.As<Term::Input>();
    return use == Graph::Use::kResult && input != nullptr && input->home == Home::kSession &&
           value.count() * SizeOf(value.dtype) > options_.views_above;
  }

  // Also when much has been emitted that was known already, so that a stop is noticed.
  absl::Status ReportGrowth() {
    constexpr size_t kBetweenReports = 1 << 14;
    const size_t values = std::max(values_.size() + unnamed_.size(), terms_.outputs.size());
    const size_t size = std::max(term_bytes_, kPlanningBytesPerValue * values);
    if (!options_.on_growth || (size < reported_ && emitted_ < kBetweenReports))
      return absl::OkStatus();
    if (size >= reported_) reported_ = size + size / 4;
    emitted_ = 0;
    return options_.on_growth(reported_);
  }

  Value ValueOf(const Graph::Operand& operand) {
    if (const auto* constant = std::get_if<Tensor>(&operand)) return Constant(*constant);
    if (const auto* scalar = std::get_if<Scalar>(&operand))
      return Weak(*scalar, ScalarInput(*scalar));
    const auto* reference = std::get_if<Graph::Reference>(&operand);
    return reference != nullptr ? values_[reference->value] : Value();
  }

  Value ValueOfInput(size_t index) {
    if (const auto* scalar = std::get_if<ScalarInput>(&inputs_[index])) return Weak(index, *scalar);
    if (const auto* extent = std::get_if<Extent>(&inputs_[index])) {
      return Filled(*this, {DType::kInt64, {}}, extent->value);
    }
    const auto& [type, view, home, ownership, same_buffer_as] =
        std::get<TensorInput>(inputs_[index]);
    const Value whole =
        RowMajorValue(Intern({Term::Input{same_buffer_as.value_or(index), home, ownership},
                              type.dtype, view ? view->buffer_count : type.count()}),
                      type.shape);
    return view ? whole.ViewedAs(view->layout) : whole;
  }

  Value Weak(ScalarSource source, ScalarInput type) {
    scalars_.push_back(source);
    const int id = static_cast<int>(scalars_.size()) - 1;
    return {this, id, type.default_dtype, {}, /*weak=*/true, type.held_by};
  }

  Value RowMajorValue(TermId term, const Shape& shape) {
    return {this, static_cast<int>(term), terms_[term].dtype, Layout::RowMajor(shape)};
  }

  TermId Add(Term term) {
    term.node = node_;
    ++emitted_;
    term_bytes_ += PlanningBytes(term);
    return terms_.Add(std::move(term));
  }

  // Adds `term` unless its equal is there already.
  TermId Intern(Term term) {
    const auto [id, is_new] = known_.insert(Add(std::move(term)));
    if (!is_new) {
      term_bytes_ -= PlanningBytes(terms_.back());
      terms_.pop_back();
    }
    return *id;
  }

  bool IsWholeWideningCast(const Term::Operand& operand) const {
    const Term& term = terms_[operand.term];
    return term.Is(Opcode::kCast) && terms_.IsWhole(operand) &&
           IsWidening(terms_[term.operands[0].term].dtype, term.dtype);
  }

  const Graph& graph_;
  std::span<const InputType> inputs_;
  Abilities abilities_;
  const PlanOptions& options_;
  Terms terms_;
  absl::flat_hash_set<TermId, ByIdentity, ByIdentity> known_{0, ByIdentity{&terms_},
                                                             ByIdentity{&terms_}};
  absl::flat_hash_set<TermId> bases_;  // Of the updates so far.
  std::vector<Value> values_;          // By the graph's numbering.
  std::vector<Value> unnamed_;         // The results of a node that names none.
  std::vector<ScalarSource> scalars_;  // By the id of a weak value.
  int node_ = kNoNode;
  size_t term_bytes_ = 0;
  size_t reported_ = 256 * kPlanningBytesPerValue;
  size_t emitted_ = 0;  // Since the last report.
};

}  // namespace

absl::StatusOr<Terms> Lower(const Graph& graph, std::span<const InputType> inputs,
                            const Abilities& abilities, const PlanOptions& options) {
  return Lowerer(graph, inputs, abilities, options).LowerAll();
}

}  // namespace tensord
