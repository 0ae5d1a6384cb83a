#include "server/runtime/models/tracer.h"

#include <algorithm>
#include <random>
#include <utility>

#include "kernels/graph/plan.h"
#include "server/runtime/session.h"

namespace tensord {
namespace {

// Results are numbered from here until the count of inputs is known.
constexpr size_t kFirstResult = size_t{1} << 40;
// A recording that has grown to this size is run, so that a long loop needs no more.
constexpr size_t kMostRecordedBytes = 32 << 20;
constexpr size_t kMostInferredBytes = 1 << 20;
constexpr double kMostFoldedWork = 1 << 16;
constexpr size_t kMostFoldedBytes = 64 << 10;
constexpr int kMostCallDepth = 8;

bool IsSmall(const TensorType& type) { return type.bytes() <= kSmallConstantBytes; }

Tensor CopyOf(const TensorType& type, const Buffer& elements) {
  return OrFail(Tensor::FromBytes(type, {elements.data(), type.bytes()}));
}

template <class T>
void Append(const T& value, std::string& key) {
  if constexpr (requires { value.index(); }) {
    Append(value.index(), key);
    std::visit([&](const auto& alternative) { Append(alternative, key); }, value);
  } else if constexpr (kSame<T, Scalar>) {
    Append(value.number(), key);
  } else if constexpr (std::ranges::contiguous_range<T>) {
    Append(value.size(), key);
    key.append(reinterpret_cast<const char*>(value.data()), std::span(value).size_bytes());
  } else {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

// For a graph with no inputs. None if that would take long.
std::optional<std::vector<Tensor>> Fold(const Graph& graph, Device& cpu) {
  Plan plan = OrFail(MakePlan(graph, {}, cpu));
  if (plan.work > kMostFoldedWork || plan.peak_bytes > kMostFoldedBytes) return std::nullopt;
  const RunContext context{cpu};
  OrFail(FoldConstants(graph, plan, context));
  const Execution execution =
      OrFail(Execute(graph, plan, Slots(plan.slots.size()),
                     std::vector<Destination>(plan.outputs.size()), context));
  std::vector<Tensor> results;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    results.push_back(CopyOf(plan.outputs[i].type, *execution.outputs[i].on_host));
  }
  return results;
}

}  // namespace

Tracer::Tracer(TraceHost& host, const ModelSet& models, std::span<const std::string> names,
               std::span<const Operand> operands)
    : host_(host), models_(models) {
  for (size_t i = 0; i < operands.size(); ++i) {
    TensorType type;
    if (const auto* scalar = std::get_if<Scalar>(&operands[i])) {
      type.dtype = scalar->default_dtype();
    } else {
      const auto* resident = std::get_if<ResidentPtr>(&operands[i]);
      type = resident != nullptr ? (*resident)->type : std::get<TensorType>(operands[i]);
    }
    inputs_.push_back(Array(this, std::move(type), Array::Source{operands[i]}));
    AddInput(inputs_.back(), names[i]);
  }
}

Array Tracer::Constant(Tensor tensor) {
  TensorType type = tensor.type();
  return {this, std::move(type), std::move(tensor)};
}

Array Tracer::Weight(ResidentPtr weight) {
  TensorType type = weight->type;
  return {this, std::move(type), Array::Source{std::move(weight)}};
}

Arrays Tracer::Apply(std::string_view name, std::span<const Array> operands,
                     Attributes attributes) {
  const Op& op = *OrFail(FindOp(name));
  absl::StatusOr<Attributes> checked = CheckSignature(op, operands.size(), std::move(attributes));
  OrFail(InContext(op.name, checked.status()));
  Graph::Node node{&op, {}, *std::move(checked)};

  std::string key(op.name);
  for (const auto& [attribute, value] : node.attributes) {
    Append(attribute, key);
    Append(value.value, key);
  }
  for (const Array& x : operands) {
    Append(x.given() ? x.cell().origin.index() + (x.is_scalar() ? 8 : 0) : SIZE_MAX, key);
    if (!x.given()) continue;
    Append(x.dtype(), key);
    Append(x.shape(), key);
    if (const auto* number = std::get_if<Scalar>(&x.cell().origin)) Append(*number, key);
    if (x.known() != nullptr && IsSmall(x.type())) Append(x.known()->bytes(), key);
  }
  if (inferred_bytes_ > kMostInferredBytes) {
    inferred_.clear();
    inferred_bytes_ = 0;
  }
  auto found = inferred_.find(key);
  if (found == inferred_.end()) {
    Inferred results = Infer(node, operands, /*folds=*/true);
    inferred_bytes_ += key.size() + kSmallConstantBytes * results.size();
    found = inferred_.emplace(std::move(key), std::move(results)).first;
  }
  node.position = position_;
  node.origin = origin_;
  return Record(std::move(node), operands, found->second);
}

Arrays Tracer::Replay(Graph::Node node, std::span<const Array> operands) {
  const Inferred results = Infer(node, operands, /*folds=*/false);
  return Record(std::move(node), operands, results);
}

Arrays Tracer::Call(std::string_view reference, Arrays arguments) {
  const Model& model = OrFail(models_.Find(reference)).model;
  const std::string named = DescribeModel(reference);
  SetOrigin(position_, origin().empty() ? named : fmt::format("{}: {}", origin(), named));
  if (++call_depth_ > kMostCallDepth) {
    Fail(Reason::kLimit, "models call each other more than {} deep", kMostCallDepth);
  }
  Arrays results = model.Call(*this, std::move(arguments));
  --call_depth_;
  return results;
}

Tracer::Inferred Tracer::Infer(const Graph::Node& node, std::span<const Array> operands,
                               bool folds) {
  Graph alone{.nodes = {{node.op, {}, node.attributes, node.names, node.position}}};
  std::vector<InputType> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Array& x = operands[i];
    Graph::Operand& operand = alone.nodes[0].operands.emplace_back(std::monostate());
    if (!x.given() && node.op->IsOptional(i)) continue;
    if (const auto* number = std::get_if<Scalar>(&x.cell().origin)) {
      operand = *number;
    } else if (x.known() != nullptr && IsSmall(x.type())) {
      operand = *x.known();
    } else {
      operand = Graph::Reference{inputs.size()};
      inputs.push_back(x.is_scalar() ? InputType(ScalarInput(std::get<Scalar>(
                                           std::get<Array::Source>(x.cell().origin).operand)))
                                     : TensorInput{x.type()});
    }
  }
  for (size_t i = 0; i < node.names.size(); ++i) alone.outputs.push_back({inputs.size() + i});
  const bool measures = alone.nodes[0].needs_measuring();
  PlanOptions options{.on_growth = [&](size_t bytes) { return host_.Continue(bytes_ + bytes); }};
  if (measures) options.assumed_extent = 0;
  const Terms terms = OrFail(Lower(alone, inputs, host_.cpu().abilities(), options));

  Inferred results;
  size_t bytes = 0;
  for (const Terms::Output& output : terms.outputs) {
    results.emplace_back(output.type);
    bytes += std::min(output.type.bytes(), kMostFoldedBytes);
  }
  if (!folds || measures || !inputs.empty() || bytes > kSmallConstantBytes) return results;
  if (const auto folded = Fold(alone, host_.cpu())) results.assign(folded->begin(), folded->end());
  return results;
}

Arrays Tracer::Record(Graph::Node node, std::span<const Array> operands, const Inferred& results) {
  CheckContinues();
  Arrays arrays;
  if (results.empty() || std::holds_alternative<Tensor>(results[0])) {
    for (const auto& result : results) arrays.push_back(Constant(std::get<Tensor>(result)));
    return arrays;
  }
  node.operands.clear();
  for (const Array& x : operands) node.operands.push_back(OperandOf(x));
  for (const auto& result : results) {
    arrays.push_back(Array(this, std::get<TensorType>(result), std::monostate()));
    arrays.back().cell().value = kFirstResult + result_count_++;
    numbered_.push_back(arrays.back().cell_);
  }
  node.names.resize(results.size(), std::string(node.op->name));
  bytes_ += kPlanningBytesPerValue * results.size() + sizeof(Graph::Operand) * operands.size();
  for (const auto& attribute : node.attributes) {
    const Ints* ints = std::get_if<Ints>(&attribute.second.value);
    bytes_ += ints != nullptr ? std::span(*ints).size_bytes() : 0;
  }
  const bool measures = node.needs_measuring();
  recording_.graph.nodes.push_back(std::move(node));
  // Only running tells the shapes of what is measured.
  if (measures || bytes_ > kMostRecordedBytes) RunRecorded({});
  return arrays;
}

Graph::Operand Tracer::OperandOf(const Array& x) {
  if (!x.given()) return std::monostate();
  if (const auto* number = std::get_if<Scalar>(&x.cell().origin)) return *number;
  if (const Tensor* constant = x.known()) {
    bytes_ += constant->bytes().size();
    return *constant;
  }
  const std::optional<size_t> value = x.cell().value;
  return Graph::Reference{value ? *value : AddInput(x, ToString(x.type()))};
}

size_t Tracer::AddInput(const Array& x, std::string name) {
  recording_.graph.inputs.push_back(std::move(name));
  recording_.operands.push_back(std::get<Array::Source>(x.cell().origin).operand);
  numbered_.push_back(x.cell_);
  return x.cell().value.emplace(recording_.operands.size() - 1);
}

Recording Tracer::Finish(std::span<const Array> outputs) {
  Graph& graph = recording_.graph;
  for (const Array& x : outputs) {
    Graph::Operand operand = OperandOf(x);
    if (const auto* reference = std::get_if<Graph::Reference>(&operand)) {
      graph.outputs.push_back({reference->value});
      continue;
    }
    graph.nodes.push_back({OrFail(FindOp("identity")), {std::move(operand)}, {}, {"constant"}});
    graph.nodes.back().position = position_;
    graph.outputs.push_back({kFirstResult + result_count_++});
  }
  const auto renumber = [&](size_t& value) {
    if (value >= kFirstResult) value += graph.inputs.size() - kFirstResult;
  };
  for (Graph::Node& node : graph.nodes) {
    for (Graph::Operand& operand : node.operands) {
      if (auto* reference = std::get_if<Graph::Reference>(&operand)) renumber(reference->value);
    }
  }
  for (Graph::Output& output : graph.outputs) renumber(output.value);
  for (const std::weak_ptr<Cell>& numbered : std::exchange(numbered_, {})) {
    if (const std::shared_ptr<Cell> cell = numbered.lock()) cell->value.reset();
  }
  result_count_ = bytes_ = 0;
  return std::exchange(recording_, {});
}

void Tracer::RunRecorded(const Array& wanted) {
  is_static_ = false;
  // What an Array still has, and is not on the device yet.
  Arrays kept;
  for (const std::weak_ptr<Cell>& numbered : numbered_) {
    const Array x(numbered.lock());
    if (!x.given() || x == wanted) continue;
    const auto* source = std::get_if<Array::Source>(&x.cell().origin);
    if (source == nullptr || std::holds_alternative<TensorType>(source->operand)) kept.push_back(x);
  }
  if (wanted.given()) kept.push_back(wanted);
  const bool measures =
      !recording_.graph.nodes.empty() && recording_.graph.nodes.back().needs_measuring();
  std::vector<Destination> destinations;
  for (const Array& x : kept) {
    // Small integers are most likely shapes, axes or conditions, which would be read next.
    const bool may_be_read = !measures && !IsInexact(x.dtype()) && IsSmall(x.type());
    destinations.push_back({.host = x == wanted || may_be_read, .device = true});
  }

  // A node's error names its own origin.
  const auto origin = std::exchange(origin_, nullptr);
  std::vector<TraceHost::Result> results = OrFail(host_.Run(Finish(kept), destinations));
  origin_ = origin;
  for (size_t i = 0; i < kept.size(); ++i) {
    Cell& cell = kept[i].cell();
    cell.type = results[i].tensor->type;
    if (results[i].on_host == nullptr) {
      cell.origin = Array::Source{std::move(results[i].tensor)};
    } else if (IsSmall(cell.type)) {
      cell.origin = CopyOf(cell.type, *results[i].on_host);
    } else {
      cell.origin = Tensor(cell.type, std::move(results[i].on_host));
    }
  }
}

Tensor Tracer::Read(const Array& x) {
  if (x.known() != nullptr) return *x.known();
  if (x.count() == 0) return {x.type(), Buffer::OnHeap(0)};
  // Through a node, so that `x` stays what it is: a weak scalar, or a large tensor on the device.
  const bool is_replaced = !x.is_scalar() && IsSmall(x.type());
  const Array wanted = is_replaced ? x : Apply("identity", {&x, 1})[0];
  if (wanted.known() == nullptr) RunRecorded(wanted);
  return *wanted.known();
}

uint64_t Tracer::RandomSeed() {
  is_static_ = false;
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

void Tracer::CheckContinues() { OrFail(host_.Continue(bytes_)); }

void Tracer::SetOrigin(size_t position, std::string origin) {
  position_ = position;
  origin_ = origin.empty() ? nullptr : std::make_shared<const std::string>(std::move(origin));
}

}  // namespace tensord
