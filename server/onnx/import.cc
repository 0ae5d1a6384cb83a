#include "server/onnx/import.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>
#include <boost/locale/encoding_utf.hpp>

#include "kernels/graph/graph.h"
#include "server/onnx/node.h"
#include "server/onnx/operators.h"
#include "server/onnx/passes.h"
#include "server/runtime/session.h"

namespace tensord::onnx {
namespace {

// Of subgraphs and functions together.
constexpr size_t kMaxNesting = 32;
// A small file may stand for any number of nodes, since a function can call another twice.
constexpr size_t kMaxImportedBytes = 256 << 20;
constexpr size_t kBytesPerNode = 512;
constexpr size_t kBytesPerName = 96;

template <class T>
using List = google::protobuf::RepeatedPtrField<T>;
using Opsets = std::map<std::string, int64_t>;

std::string DomainOf(const std::string& name) { return name == "ai.onnx" ? "" : name; }

Opsets WithImports(Opsets opsets, const List<OperatorSetIdProto>& imports) {
  for (const OperatorSetIdProto& opset : imports)
    opsets[DomainOf(opset.domain())] = opset.version();
  return opsets;
}

// The names of one graph, or of one call of a function.
struct Names {
  // Of the graph around it.
  const Names* outer = nullptr;
  absl::flat_hash_map<std::string, Slot> slots;
};

// The call of a function, or the model itself.
struct Invocation {
  // With the call that it is written in.
  struct Argument {
    const AttributeProto* attribute;
    const Invocation* invocation;
    const Names* names;
  };

  const Opsets& opsets;
  std::map<std::string_view, Argument> arguments;
};

absl::Status CheckSupported(const Operator& op, const std::string& name,
                            const AttributeValue& value) {
  const absl::string_view listed(op.attributes.data(), op.attributes.size());
  for (const absl::string_view entry : absl::StrSplit(listed, ' ', absl::SkipEmpty())) {
    const auto [known, choices] = std::pair<std::string, std::string>(absl::StrSplit(entry, '='));
    if (known != name) continue;
    if (const auto* number = std::get_if<int64_t>(&value); number && choices == "dtype") {
      return *number == 0 ? absl::OkStatus() : DTypeOfNumber(*number).status();
    }
    Strings given;
    if (const auto* text = std::get_if<std::string>(&value)) given = {*text};
    if (const auto* texts = std::get_if<Strings>(&value)) given = *texts;
    const Strings supported = absl::StrSplit(choices, '|');
    for (const std::string& text : given) {
      if (choices.empty() || std::ranges::count(supported, text) > 0) continue;
      return Error(Reason::kValue, "{} is not supported; these are: {}", Quote(text), choices);
    }
    return absl::OkStatus();
  }
  return Error(Reason::kValue, "it is not supported");
}

// Its methods throw TraceFailure.
class Importer {
 public:
  Importer(const ModelProto& file, const Payloads& payloads, const Loading& loading)
      : file_(file), payloads_(payloads), loading_(loading) {
    const Opsets opsets = WithImports({}, file.opset_import());
    for (const FunctionProto& function : file.functions()) {
      Spend(kBytesPerName * opsets.size());
      functions_[{DomainOf(function.domain()), function.name(), function.overload()}] = {
          &function, WithImports(opsets, function.opset_import())};
    }
  }

  Model Run() && {
    Model model;
    const GraphProto& graph = file_.graph();
    absl::flat_hash_set<std::string> defaulted;
    for (const TensorProto& tensor : graph.initializer()) defaulted.insert(tensor.name());
    for (const ValueInfoProto& input : graph.input()) {
      if (!defaulted.contains(input.name())) model.inputs.push_back(Port("input", input));
    }
    for (const ValueInfoProto& output : graph.output())
      model.outputs.push_back(Port("output", output));
    if (model.outputs.empty()) Fail(Reason::kMalformed, "its graph has no outputs");
    const Opsets opsets = WithImports({}, file_.opset_import());
    const std::shared_ptr<const Body> body = ImportGraph(graph, nullptr, {opsets});
    model.weight_bytes = weight_bytes_;
    model.trace = [body, slots = slots_](Tracer& tracer, Arrays inputs) {
      Scope scope{tracer, Arrays(slots)};
      return TraceBody(*body, scope, std::move(inputs));
    };
    return model;
  }

 private:
  struct Function {
    const FunctionProto* definition;
    Opsets opsets;
  };

  // Puts `context` before the error of `work`.
  template <class Work>
  static auto Within(const std::string& context, const Work& work) {
    try {
      return work();
    } catch (const TraceFailure& failure) {
      throw TraceFailure{InContext(context, failure.status)};
    }
  }

  Model::Port Port(std::string_view kind, const ValueInfoProto& value) {
    return Within(fmt::format("{} {}", kind, Quote(value.name())), [&] {
      Spend(kBytesPerNode + value.name().size());
      // The conversion drops what is not valid.
      if (boost::locale::conv::utf_to_utf<char>(value.name()) != value.name()) {
        Fail(Reason::kMalformed, "its name is not UTF-8");
      }
      return OrFail(PortOf(value));
    });
  }

  void Spend(size_t bytes) {
    constexpr size_t kAtOnce = 2 << 20;
    spent_ += bytes;
    if (spent_ > kMaxImportedBytes) {
      Fail(Reason::kLimit, "the model has too many nodes, once its functions are inlined");
    }
    if (spent_ < announced_ + kAtOnce) return;
    OrFail(loading_.make_room(spent_ - std::exchange(announced_, spent_)));
    OrFail(CheckNotStopped(loading_.context.stop));
  }

  Slot Define(Names& names, const std::string& name, std::optional<Slot> alias = std::nullopt) {
    Spend(kBytesPerName + name.size());
    if (name.empty()) return kLeftOut;
    const Slot slot = alias.value_or(slots_);
    if (!alias) ++slots_;
    if (names.slots.emplace(name, slot).second) return slot;
    Fail(Reason::kMalformed, "the name {} is given twice", Quote(name));
  }

  Slot Resolve(const Names& names, const std::string& name, bool may_be_left_out = true) {
    Spend(kBytesPerName + name.size());
    if (name.empty() && may_be_left_out) return kLeftOut;
    for (const Names* scope = &names; scope != nullptr; scope = scope->outer) {
      const auto found = scope->slots.find(name);
      if (found == scope->slots.end()) continue;
      if (found->second != kLeftOut || may_be_left_out) return found->second;
    }
    Fail(Reason::kMalformed, "{} is no input, no initializer and no earlier node's output",
         Quote(name));
  }

  Stored Load(const TensorProto& tensor) {
    auto found = loaded_.find(&tensor);
    if (found != loaded_.end()) return found->second;
    Spend(kBytesPerNode);
    Stored stored = OrFail(LoadTensor(tensor, payloads_, loading_));
    if (const auto* weight = std::get_if<ResidentPtr>(&stored))
      weight_bytes_ += (*weight)->type.bytes();
    return loaded_.emplace(&tensor, std::move(stored)).first->second;
  }

  std::shared_ptr<const Body> ImportGraph(const GraphProto& graph, const Names* outer,
                                          const Invocation& invocation) {
    if (graph.sparse_initializer_size() > 0) {
      Fail(Reason::kDType, "sparse initializers are not supported");
    }
    auto body = std::make_shared<Body>();
    Names names{outer};
    for (const TensorProto& tensor : graph.initializer()) {
      Within("initializer " + Quote(tensor.name()), [&] {
        if (tensor.name().empty()) Fail(Reason::kMalformed, "it has no name");
        body->initializers.emplace_back(Define(names, tensor.name()), Load(tensor));
      });
    }
    const auto initializers = names.slots;
    for (const ValueInfoProto& input : graph.input()) {
      if (input.name().empty()) Fail(Reason::kMalformed, "an input has no name");
      if (!initializers.contains(input.name())) body->inputs.push_back(Define(names, input.name()));
    }
    ImportNodes(graph.node(), names, invocation, *body);
    for (const ValueInfoProto& output : graph.output()) {
      body->outputs.push_back(Resolve(names, output.name(), /*may_be_left_out=*/false));
      const absl::StatusOr<Model::Port> port = PortOf(output);
      body->declared.push_back(port.ok() ? std::optional(*port) : std::nullopt);
    }
    RecognisePatterns(*body);
    FindLastUses(*body);
    return body;
  }

  void ImportNodes(const List<NodeProto>& nodes, Names& names, const Invocation& invocation,
                   Body& body) {
    if (++depth_ > kMaxNesting) {
      Fail(Reason::kLimit, "subgraphs and functions are nested more than {} deep", kMaxNesting);
    }
    for (const NodeProto& node : nodes) {
      Spend(kBytesPerNode + node.op_type().size() + node.domain().size() + node.overload().size());
      const bool has_name = !node.name().empty() || node.output().empty();
      const std::string type = Quote(node.op_type());
      const std::string label = fmt::format("{} {}", type.substr(1, type.size() - 2),
                                            Quote(has_name ? node.name() : node.output(0)));
      const auto function =
          functions_.find({DomainOf(node.domain()), node.op_type(), node.overload()});
      // Deep down, the innermost names would be cut off.
      Within(depth_ <= 3 || function == functions_.end() ? label : "", [&] {
        if (function != functions_.end())
          return Inline(node, function->second, names, invocation, body);
        body.steps.push_back(ImportStep(node, label, names, invocation));
      });
    }
    --depth_;
  }

  // None if it refers to an attribute that the function's caller has left out.
  static std::optional<Invocation::Argument> Bind(const AttributeProto& attribute,
                                                  const Names& names,
                                                  const Invocation& invocation) {
    if (attribute.ref_attr_name().empty()) return {{&attribute, &invocation, &names}};
    const auto found = invocation.arguments.find(attribute.ref_attr_name());
    return found != invocation.arguments.end() ? std::optional(found->second) : std::nullopt;
  }

  void Inline(const NodeProto& node, const Function& function, Names& names,
              const Invocation& caller, Body& body) {
    const FunctionProto& definition = *function.definition;
    if (node.input_size() > definition.input_size() ||
        node.output_size() > definition.output_size()) {
      Fail(Reason::kMalformed, "it has more inputs or outputs than its function");
    }
    Names own;
    Invocation invocation{function.opsets};
    for (const AttributeProto& attribute : node.attribute()) {
      Spend(kBytesPerName + attribute.name().size() + attribute.ref_attr_name().size());
      if (const auto bound = Bind(attribute, names, caller)) {
        invocation.arguments.emplace(attribute.name(), *bound);
      }
    }
    for (const AttributeProto& fallback : definition.attribute_proto()) {
      Spend(kBytesPerName + fallback.name().size());
      invocation.arguments.emplace(fallback.name(),
                                   Invocation::Argument{&fallback, &invocation, &own});
    }
    for (int i = 0; i < definition.input_size(); ++i) {
      Define(own, definition.input(i),
             i < node.input_size() ? Resolve(names, node.input(i)) : kLeftOut);
    }
    ImportNodes(definition.node(), own, invocation, body);
    for (int i = 0; i < node.output_size(); ++i) {
      if (!node.output(i).empty())
        Define(names, node.output(i), Resolve(own, definition.output(i), false));
    }
  }

  Step ImportStep(const NodeProto& node, const std::string& label, Names& names,
                  const Invocation& invocation) {
    const std::string domain = DomainOf(node.domain());
    const bool is_own = domain == kOwnDomain;
    if (!is_own && !domain.empty()) {
      Fail(Reason::kUnknownOp, "ops of the domain {} are not supported", Quote(domain));
    }
    const Operator* op = is_own ? FindOwnOperator(node.op_type()) : FindOperator(node.op_type());
    if (op == nullptr) Fail(Reason::kUnknownOp, "this op is not supported");
    const auto opset = invocation.opsets.find(domain);
    if (opset == invocation.opsets.end())
      Fail(Reason::kMalformed, "the model imports no opset for it");
    const int newest = is_own ? kOwnOpset : kNewestOpset;
    if (opset->second < op->since || opset->second > newest) {
      Fail(Reason::kUnknownOp, "the model has opset {}, and this op is supported from {} to {}",
           opset->second, op->since, newest);
    }

    Step step{op, static_cast<int>(opset->second), node.op_type(), label};
    for (const std::string& input : node.input()) step.inputs.push_back(Resolve(names, input));
    for (const AttributeProto& attribute : node.attribute()) {
      Spend(kBytesPerName + attribute.name().size() + attribute.ref_attr_name().size());
      const auto bound = Bind(attribute, names, invocation);
      if (!bound) continue;
      Within("attribute " + Quote(attribute.name()), [&] {
        const auto value = std::make_shared<const AttributeValue>(ValueOf(*bound));
        if (!is_own) OrFail(CheckSupported(*op, attribute.name(), *value));
        step.attributes[attribute.name()] = value;
      });
    }
    for (const std::string& output : node.output()) step.outputs.push_back(Define(names, output));
    return step;
  }

  AttributeValue ValueOf(const Invocation::Argument& argument) {
    const AttributeProto& a = *argument.attribute;
    Spend(a.s().size() + sizeof(double) * (a.floats_size() + a.ints_size()));
    for (const std::string& text : a.strings()) Spend(kBytesPerName + text.size());
    switch (a.type()) {
      case 1:
        return a.f();
      case 2:
        return a.i();
      case 3:
        return a.s();
      case 4:
        return Load(a.t());
      case 5:
        return ImportGraph(a.g(), argument.names, *argument.invocation);
      case 6:
        return Floats(a.floats().begin(), a.floats().end());
      case 7:
        return Ints(a.ints().begin(), a.ints().end());
      case 8:
        return Strings(a.strings().begin(), a.strings().end());
      default:
        Fail(Reason::kValue, "its type, number {}, is not supported", a.type());
    }
  }

  const ModelProto& file_;
  const Payloads& payloads_;
  const Loading& loading_;
  // By domain, name and overload.
  std::map<std::array<std::string, 3>, Function> functions_;
  absl::flat_hash_map<const TensorProto*, Stored> loaded_;
  Slot slots_ = 0;
  size_t depth_ = 0;
  size_t spent_ = 0;
  size_t announced_ = 0;
  size_t weight_bytes_ = 0;
};

}  // namespace

absl::StatusOr<Model> Import(const grpc::ByteBuffer& file, const Loading& loading) try {
  constexpr std::string_view kPointer = "version https://git-lfs";
  std::vector<grpc::Slice> slices;
  if (file.Dump(&slices).ok() && !slices.empty() &&
      std::string_view(reinterpret_cast<const char*>(slices[0].begin()), slices[0].size())
          .starts_with(kPointer)) {
    return Error(Reason::kMalformed, "it is only a Git LFS pointer; run `git lfs pull`");
  }
  ModelProto model;
  const absl::StatusOr<Payloads> payloads = Payloads::Parse(file, model, loading.make_room);
  if (ReasonOf(payloads.status()) == Reason::kMalformed || (payloads.ok() && !model.has_graph())) {
    return Error(Reason::kMalformed, "it is no ONNX model, or it is cut short or damaged");
  }
  RETURN_IF_ERROR(payloads.status());
  return Importer(model, *payloads, loading).Run();
} catch (const TraceFailure& failure) {
  return failure.status;
}

}  // namespace tensord::onnx
