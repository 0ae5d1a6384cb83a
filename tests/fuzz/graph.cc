// Planning with execution. The bytes choose a graph, node by node. Run whole, it must give what its
// ops give one by one, take no more memory than its plan says, and write only over what it may.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>

#include "kernels/core/errors.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/graph/frame.h"
#include "tests/fuzz/fuzz.h"

namespace tensord {
namespace {

constexpr size_t kMaxBytes = 1 << 15;

using Given = std::variant<Tensor, Scalar>;

// Reads the fuzzer's bytes as choices. After the last, every choice is the first.
class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }

  size_t Below(size_t bound) {
    if (empty()) return 0;
    return std::exchange(bytes_, bytes_.subspan(1))[0] % bound;
  }

  int64_t Integer() {
    using Limits = std::numeric_limits<int64_t>;
    constexpr auto kValues =
        std::to_array<int64_t>({1, 2, 3, 0, -1, 4, 1, 6, -2, 17, 130, 300, int64_t{1} << 32,
                                Limits::max(), Limits::min()});
    return kValues[Below(kValues.size())];
  }

  Ints Integers() {
    Ints ints(Below(5));
    for (int64_t& value : ints) value = Integer();
    return ints;
  }

  DType AnyDType() { return kAllDTypes[Below(kDTypeCount)]; }

  Given Operand() {
    const size_t kind = Below(8);
    if (kind == 7) return Scalar(Integer());
    if (kind == 6) return Scalar(static_cast<double>(Integer()) / 4);
    TensorType type{AnyDType(), Integers()};
    if (!CheckShape(type.shape).ok() || type.bytes() > kMaxBytes) type.shape = {};
    std::vector<std::byte> bytes(type.bytes());
    size_t state = Below(256);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>((state = state * 69069 + 1) >> 16);
    return Tensor::FromBytes(type, bytes).value();
  }

  Attributes AttributesFor(const Op& op) {
    Attributes attributes;
    for (const AttributeSpec& spec : op.attributes) {
      if (spec.required || Below(2) == 1) attributes.emplace(spec.name, AttributeOf(spec.type));
    }
    return attributes;
  }

 private:
  Attribute AttributeOf(AttributeType type) {
    if (type == AttributeType::kBool) return Below(2) == 1;
    if (type == AttributeType::kDType) return AnyDType();
    if (type == AttributeType::kInts) return Integers();
    if (type == AttributeType::kString) {
      constexpr auto kWords = std::to_array<const char*>(
          {"right", "ij", "tanh", "ortho", "max", "nearest", "reflect", "wrap", "cubic", "complete",
           "ij,jk", "...ii", "i...,i...->...", "ab,bc,ca->"});
      return kWords[Below(kWords.size())];
    }
    return Integer();
  }

  std::span<const uint8_t> bytes_;
};

struct Meter final : Account {
  absl::Status Charge(int /*memory*/, size_t bytes) override {
    peak = std::max(peak, live += bytes);
    return absl::OkStatus();
  }
  void Refund(int /*memory*/, size_t bytes) override { live -= bytes; }

  size_t live = 0;
  size_t peak = 0;
};

struct Lent {
  Tensor original;
  Tensor copy;
  Ownership ownership;

  bool is_intact() const { return std::ranges::equal(original.bytes(), copy.bytes()); }
};

absl::StatusOr<std::vector<Tensor>> Run(Graph graph, const std::vector<Given>& operands,
                                        Choices& choices, size_t max_bytes) {
  static const std::unique_ptr<Device> kCpu = cpu::OpenDevice({}).value();
  const Program program(std::move(graph));
  std::vector<Frame::Variable> inputs;
  std::vector<Lent> lent;
  for (const Given& operand : operands) {
    if (const auto* scalar = std::get_if<Scalar>(&operand)) {
      inputs.emplace_back(*scalar);
      continue;
    }
    const auto& tensor = std::get<Tensor>(operand);
    const auto ownership = static_cast<Ownership>(choices.Below(3));
    ASSIGN_OR_RETURN(BufferPtr buffer,
                     kCpu->AllocateHost(tensor.bytes().size(), Account::Unlimited()));
    std::copy(tensor.bytes().begin(), tensor.bytes().end(), buffer->data());
    lent.push_back({tensor, Tensor(tensor.type(), buffer), ownership});
    inputs.emplace_back(Frame::Held{{tensor.type(), {}, Home::kSession, ownership}, buffer});
  }
  const auto require_intact = [&](Ownership ownership) {
    for (const Lent& each : lent) {
      Require(each.ownership != ownership || each.is_intact(), "an input is left alone");
    }
    return absl::OkStatus();
  };

  for (Frame frame(program, *kCpu, std::move(inputs));;) {
    ASSIGN_OR_RETURN(Plan plan, MakePlan(frame.graph(), frame.Types(), *kCpu));
    if (plan.peak_bytes > max_bytes || plan.work > 100.0 * static_cast<double>(max_bytes)) {
      return absl::ResourceExhaustedError("too large to try");
    }
    RETURN_IF_ERROR(FoldConstants(frame.graph(), plan, {*kCpu}));
    ASSIGN_OR_RETURN(Slots slots, frame.BindScalars(plan));
    frame.BindTensors(plan, slots);
    const std::vector<Destination> destinations =
        frame.is_last() ? std::vector<Destination>(plan.outputs.size(), {.device = true})
                        : frame.Destinations();
    const auto meter = std::make_shared<Meter>();
    absl::StatusOr<Execution> run =
        Execute(frame.graph(), plan, std::move(slots), destinations, {*kCpu, {}, meter},
                [&](Slots& /*slots*/) { return require_intact(Ownership::kReplaced); });
    Require(meter->peak <= plan.peak_bytes, "a run takes no more than its plan says");
    RETURN_IF_ERROR(require_intact(Ownership::kBorrowed));
    if (!run.ok() || !plan.commit) RETURN_IF_ERROR(require_intact(Ownership::kReplaced));
    RETURN_IF_ERROR(run.status());
    if (frame.is_last()) {
      std::vector<Tensor> outputs;
      for (size_t i = 0; i < run->outputs.size(); ++i) {
        outputs.emplace_back(plan.outputs[i].type, run->outputs[i].on_device);
      }
      return outputs;
    }
    RETURN_IF_ERROR(require_intact(Ownership::kDonated));
    frame.Advance(plan, *std::move(run));
  }
}

// Any NaN equals any other.
bool Same(const Tensor& a, const Tensor& b) {
  bool same = a.type() == b.type();
  if (!same) return false;
  const auto same_float = [](double x, double y) {
    return BitCast<uint64_t>(x) == BitCast<uint64_t>(y) || (std::isnan(x) && std::isnan(y));
  };
  Visit(a.dtype(), [&]<class T>(T) {
    same = std::ranges::equal(a.values<T>(), b.values<T>(), [&](T x, T y) {
      if constexpr (ComplexFloat<T>)
        return same_float(x.re, y.re) && same_float(x.im, y.im);
      else if constexpr (std::integral<T>)
        return x == y;
      else
        return same_float(CastTo<double>(x), CastTo<double>(y));
    });
  });
  return same;
}

void Compare(Choices choices) {
  GraphChecker checker;
  std::vector<Given> values;  // What each name of the graph stands for, computed eagerly.
  std::vector<std::string> names;
  const auto name_next = [&] { return names.emplace_back(std::to_string(names.size())); };
  for (size_t left = 1 + choices.Below(4); left > 0; --left) {
    values.push_back(choices.Operand());
    Require(checker.AddInput(name_next()).ok(), "a new name is accepted");
  }
  const std::vector<Given> inputs = values;
  while (!choices.empty() && values.size() < 100) {
    const Op& op = AllOps()[choices.Below(AllOps().size())];
    const Attributes attributes = choices.AttributesFor(op);
    std::vector<Given> operands;
    std::vector<GraphChecker::NamedOperand> uses;
    const size_t count =
        op.inputs.size() + std::array{0, 0, 1, -1}[choices.Below(op.inputs.empty() ? 1 : 4)];
    while (operands.size() < count) {
      if (const size_t back = choices.Below(values.size() + 1); back < values.size()) {
        operands.push_back(values.rbegin()[back]);
        uses.emplace_back(names.rbegin()[back]);
      } else {
        std::visit([&](const auto& x) { uses.emplace_back(x); },
                   operands.emplace_back(choices.Operand()));
      }
    }
    const absl::StatusOr<Graph> alone =
        Graph::OfOneOp(op, std::vector(operands.size(), true), attributes);
    if (!alone.ok()) continue;
    const auto result = Run(*alone, operands, choices, 4 * kMaxBytes);
    if (!result.ok() || result->empty() || result->size() > 8) continue;
    std::vector<std::string> results;
    while (results.size() < result->size())
      results.push_back(std::to_string(names.size() + results.size()));
    Require(checker.AddNode(op.name, uses, attributes, {results.begin(), results.end()}).ok(),
            "an op that runs is a valid node");
    values.insert(values.end(), result->begin(), result->end());
    names.insert(names.end(), results.begin(), results.end());
  }
  std::vector<Given> expected;
  for (size_t i = values.size(); i-- > 0; i -= std::min(i, values.size() % 7)) {
    Require(checker.AddOutput(names[i]).ok(), "any value may be an output");
    expected.push_back(values[i]);
  }
  const std::array<uint8_t, 4> ownerships = {0, 1, 2, static_cast<uint8_t>(values.size())};
  Choices last{std::span(ownerships).subspan(values.size() % 3)};
  const auto outputs = Run(std::move(checker).Finish().value(), inputs, last, 1000 * kMaxBytes);
  Require(outputs.ok(), "a graph of ops that run, runs");
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&expected[i]);
    Require(tensor == nullptr || Same(outputs->at(i), *tensor), "a graph gives eager's bits");
  }
}

}  // namespace
}  // namespace tensord

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensord::Compare(tensord::Choices({data, size}));
  return 0;
}
