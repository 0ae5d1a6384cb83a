// Branches and loops. A condition that follows from shapes costs nothing; any other is read.
#include <algorithm>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

Arrays If(const Node& n) {
  return n.Trace(n.Subgraph(ReadInt(n[0]) != 0 ? "then_branch" : "else_branch"), {});
}

// What a loop carries from turn to turn, and what it collects.
class Turns {
 public:
  // The body's first `skipped` outputs are neither.
  Turns(const Node& n, Arrays carried, size_t skipped)
      : n_(n),
        body_(n.Subgraph("body")),
        carried_(std::move(carried)),
        first_collected_(skipped + carried_.size()) {
    if (body_.outputs.size() < first_collected_) {
      Fail(Reason::kMalformed, "its body has too few outputs");
    }
    collected_.resize(body_.outputs.size() - first_collected_);
  }

  // The body's inputs are `before`, what is carried, and `after`. Returns its first output.
  Array Take(Arrays before, const Arrays& after) {
    const size_t count = carried_.size();
    std::ranges::move(std::exchange(carried_, {}), std::back_inserter(before));
    before.insert(before.end(), after.begin(), after.end());
    const Arrays outputs = n_.Trace(body_, std::move(before));
    carried_.assign(&outputs.data()[first_collected_ - count], &outputs.data()[first_collected_]);
    for (size_t i = 0; i < collected_.size(); ++i) collected_[i].Add(outputs[first_collected_ + i]);
    return outputs.at(0);
  }

  // What was carried, and then each collection along a new first axis.
  Arrays Finish() && {
    for (size_t i = 0; i < collected_.size(); ++i) {
      carried_.push_back(collected_[i].empty() ? Nothing(first_collected_ + i)
                                               : std::move(collected_[i]).Finish());
    }
    return std::move(carried_);
  }

 private:
  Array Nothing(size_t output) const {
    const std::optional<Model::Port>& port = body_.declared[output];
    if (!port)
      Fail(Reason::kMalformed, "it has no turns, and its body's output {} no type", output);
    Shape shape = port->shape.value_or(Shape());
    std::ranges::replace(shape, kUnknownExtent, 0);
    shape.insert(shape.begin(), 0);
    return n_.Full(shape, false, port->dtype);
  }

  const Node& n_;
  const Body& body_;
  Arrays carried_;
  size_t first_collected_;
  std::vector<Stacker> collected_;
};

Arrays Loop(const Node& n) {
  const int64_t most = n[0].given() ? ReadInt(n[0]) : INT64_MAX;
  Array goes_on = n[1].given() ? n[1] : n.Full({}, true, DType::kBool);
  Turns turns(
      n, {n.inputs().begin() + std::min<int64_t>(std::ssize(n.inputs()), 2), n.inputs().end()}, 1);
  for (int64_t turn = 0; turn < most && ReadInt(goes_on) != 0; ++turn) {
    goes_on = turns.Take({Reshape(n.Constant(Ints{turn}), {}), goes_on}, {});
  }
  return std::move(turns).Finish();
}

Arrays Scan(const Node& n) {
  const int64_t scanned = n.Count("num_scan_inputs");
  const int64_t carried = std::ssize(n.inputs()) - scanned;
  if (carried < 0) Fail(Reason::kMalformed, "it has fewer inputs than num_scan_inputs");
  const auto entry = [&](const char* list, int64_t i) {
    return n.Has(list) ? n.Get<Ints>(list).at(i) : 0;
  };
  const auto in_order = [&](const Array& x, const char* list, int64_t i) {
    return entry(list, i) == 0 ? x : Do("flip", x, {{"axis", 0}});
  };
  Arrays sequences;
  for (int64_t i = 0; i < scanned; ++i) {
    sequences.push_back(in_order(MoveAxis(n[carried + i], entry("scan_input_axes", i), 0),
                                 "scan_input_directions", i));
    if (Extent(sequences[i], 0) != Extent(sequences[0], 0)) {
      Fail(Reason::kShape, "its sequences differ in length");
    }
  }
  Turns turns(n, {n.inputs().begin(), n.inputs().begin() + carried}, 0);
  for (int64_t turn = 0; turn < Extent(sequences[0], 0); ++turn) {
    Arrays slices;
    for (const Array& sequence : sequences) slices.push_back(At(sequence, 0, turn));
    turns.Take({}, slices);
  }
  Arrays results = std::move(turns).Finish();
  for (int64_t i = 0; carried + i < std::ssize(results); ++i) {
    Array& result = results[carried + i];
    result =
        MoveAxis(in_order(result, "scan_output_directions", i), 0, entry("scan_output_axes", i));
  }
  return results;
}

}  // namespace

Operators ControlOperators() {
  return {
      {"If", If, "else_branch then_branch"},
      {"Loop", Loop, "body"},
      {"Scan", Scan,
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions",
       9},
  };
}

}  // namespace tensord::onnx
