#include "tensord/graph_builder.h"

#include <algorithm>
#include <unordered_set>

#include "kernels/core/errors.h"
#include "proto/codec.h"

namespace tensord {
namespace detail {

// What a builder shares with its values. A value may be named long after its first use, so the
// draft calls each by its number, and Finish puts the names in.
class GraphDraft : public std::enable_shared_from_this<GraphDraft> {
 public:
  static GraphDraft& Of(const GraphValue& value) { return *value.draft_; }

  GraphValue AddInput(std::string name, const std::shared_ptr<CallSite>& site) {
    std::erase_if(recent_inputs_, [](const RecentInput& input) { return input.site.expired(); });
    // It goes before the inputs of its own expression that are written after it.
    auto& inputs = *graph_.mutable_inputs();
    int place = inputs.size();
    for (const RecentInput& input : recent_inputs_) {
      const CallSite other = *input.site.lock();
      if (std::string_view(other.function_name()) == site->function_name() &&
          std::pair(site->line(), site->column()) < std::pair(other.line(), other.column())) {
        place = std::min(place, input.place);
      }
    }
    for (RecentInput& input : recent_inputs_) input.place += input.place >= place ? 1 : 0;
    recent_inputs_.push_back({site, place});
    GraphValue value = Define({std::move(name), true}, *inputs.Add());
    std::rotate(inputs.begin() + place, inputs.end() - 1, inputs.end());
    return value;
  }

  std::vector<GraphValue> AddNode(size_t results, std::string_view op,
                                  const std::vector<GraphOperand>& operands,
                                  const Attributes& attributes) {
    v1::Node& node = *graph_.add_nodes();
    node.set_op(std::string(op));
    *node.mutable_attributes() = Encode(attributes);
    for (size_t i = 0; i < operands.size(); ++i) {
      v1::Operand& encoded = *node.add_inputs();
      if (const auto* value = std::get_if<GraphValue>(&operands[i])) {
        if (!Owns(*value)) Refuse(fmt::format("operand {} of {}", i, Quote(op)));
        encoded.set_name(std::to_string(value->number_));
      } else if (const auto* tensor = std::get_if<Tensor>(&operands[i])) {
        *encoded.mutable_tensor() = Encode(tensor->type());
        encoded.mutable_tensor()->set_data(tensor->bytes().data(), tensor->bytes().size());
      } else if (const auto* scalar = std::get_if<Scalar>(&operands[i])) {
        *encoded.mutable_scalar() = Encode(*scalar);
      }
    }
    std::vector<GraphValue> values;
    while (values.size() < results) {
      values.push_back(Define({fmt::format("{}_{}", op, names_.size())}, *node.add_outputs()));
    }
    return values;
  }

  void AddOutput(std::string name, GraphValue value) {
    if (!Owns(value)) return Refuse("output " + Quote(name));
    // A value has one name, so a second name takes a second value.
    if (const Name& old = names_[value.number_]; old.given && old.text != name) {
      value = AddNode(1, "identity", {value}, {})[0];
    }
    names_[value.number_] = {std::move(name), true};
    graph_.add_outputs(std::to_string(value.number_));
  }

  absl::StatusOr<v1::Graph> Finish() const {
    RETURN_IF_ERROR(status_);
    const std::vector<std::string> names = FinalNames();
    const auto rename = [&](std::string& number) { number = names[std::stoul(number)]; };
    v1::Graph graph = graph_;
    for (std::string& input : *graph.mutable_inputs()) rename(input);
    for (v1::Node& node : *graph.mutable_nodes()) {
      for (v1::Operand& operand : *node.mutable_inputs()) {
        if (operand.has_name()) rename(*operand.mutable_name());
      }
      for (std::string& result : *node.mutable_outputs()) rename(result);
    }
    for (std::string& output : *graph.mutable_outputs()) rename(output);
    return graph;
  }

 private:
  struct Name {
    std::string text;
    // By the caller, and not made up here.
    bool given = false;
  };

  // One whose expression may still be being evaluated.
  struct RecentInput {
    std::weak_ptr<CallSite> site;
    int place;
  };

  GraphValue Define(Name name, std::string& number) {
    number = std::to_string(names_.size());
    names_.push_back(std::move(name));
    return {shared_from_this(), names_.size() - 1};
  }

  bool Owns(const GraphValue& value) const { return value.draft_.get() == this; }

  // An operator cannot return a status, so the first mistake is kept for Finish.
  void Refuse(const std::string& use) {
    status_.Update(Error(Reason::kMalformed, "{} is a value of another GraphBuilder", use));
  }

  // A name that was made up gives way to those that were given.
  std::vector<std::string> FinalNames() const {
    std::unordered_set<std::string_view> given;
    for (const Name& name : names_) {
      if (name.given) given.insert(name.text);
    }
    std::vector<std::string> names;
    for (const Name& name : names_) {
      std::string& text = names.emplace_back(name.text);
      while (!name.given && given.contains(text)) text += '_';
    }
    return names;
  }

  v1::Graph graph_;
  std::vector<Name> names_;
  std::vector<RecentInput> recent_inputs_;
  absl::Status status_;
};

GraphValue ApplyOperator(std::string_view op, const std::vector<GraphOperand>& operands) {
  const auto first = std::ranges::find_if(operands, [](const GraphOperand& operand) {
    return std::holds_alternative<GraphValue>(operand);
  });
  return GraphDraft::Of(std::get<GraphValue>(*first)).AddNode(1, op, operands, {})[0];
}

}  // namespace detail

GraphBuilder::GraphBuilder() : draft_(std::make_shared<detail::GraphDraft>()) {}

GraphValue GraphBuilder::Input(std::string name, const std::shared_ptr<detail::CallSite>& site) {
  return draft_->AddInput(std::move(name), site);
}

GraphValue GraphBuilder::Constant(const Tensor& tensor) { return Apply("identity", {tensor}); }

GraphValue GraphBuilder::Apply(std::string_view op, const std::vector<GraphOperand>& operands,
                               const Attributes& attributes) {
  return ApplyN(1, op, operands, attributes)[0];
}

std::vector<GraphValue> GraphBuilder::ApplyN(size_t results, std::string_view op,
                                             const std::vector<GraphOperand>& operands,
                                             const Attributes& attributes) {
  return draft_->AddNode(results, op, operands, attributes);
}

void GraphBuilder::Output(std::string name, const GraphValue& value) {
  draft_->AddOutput(std::move(name), value);
}

absl::StatusOr<v1::Graph> GraphBuilder::Build() const { return draft_->Finish(); }

}  // namespace tensord
