// Writes graphs for Client::Run and Client::Explain as C++ expressions.
//
//   tensord::GraphBuilder builder;
//   const tensord::GraphValue x = builder.Input("x");
//   builder.Output("y", 2 * builder.Apply("sin", {x}) + 1);
//   const tensord::v1::Graph graph = builder.Build().value();
//
// It knows no op, dtype or shape: the server checks those when it is sent the graph.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/attribute.h"
#include "kernels/core/scalar.h"
#include "kernels/core/tensor.h"
#include "tensord/v1/graph.pb.h"

namespace tensord {

class GraphValue;

// A Tensor or a number becomes part of the graph. std::nullopt leaves an optional operand out.
using GraphOperand = std::variant<GraphValue, Tensor, Scalar, std::nullopt_t>;

namespace detail {

class GraphDraft;

// Where a call is written.
#ifdef __cpp_lib_source_location
using CallSite = std::source_location;
#else  // Clang before 15.
struct CallSite {
  static CallSite current(const char* function = __builtin_FUNCTION(),
                          unsigned line = __builtin_LINE(), unsigned column = __builtin_COLUMN()) {
    return {function, {line, column}};
  }
  const char* function_name() const { return function; }
  unsigned line() const { return place.first; }
  unsigned column() const { return place.second; }

  const char* function;
  std::pair<unsigned, unsigned> place;
};
#endif

// Adds `op` to the graph of the first GraphValue among the operands, of which there must be one.
GraphValue ApplyOperator(std::string_view op, const std::vector<GraphOperand>& operands);

template <class A, class B>
concept ValueAndOperand = std::same_as<A, GraphValue> && std::convertible_to<B, GraphOperand>;

template <class A, class B>
concept CombinesWith = ValueAndOperand<A, B> || ValueAndOperand<B, A>;

}  // namespace detail

// A graph's input, or an op's result. Cheap to copy, and safe to use after its builder has gone.
class GraphValue {
 public:
  // Declared so that a move copies too: there is no empty value.
  GraphValue(const GraphValue&) = default;
  GraphValue& operator=(const GraphValue&) = default;

 private:
  friend class detail::GraphDraft;

  GraphValue(std::shared_ptr<detail::GraphDraft> draft, size_t number)
      : draft_(std::move(draft)), number_(number) {}

  std::shared_ptr<detail::GraphDraft> draft_;
  size_t number_;
};

// A builder and its values are for one thread at a time.
class GraphBuilder {
 public:
  GraphBuilder();
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  // Each run gives one operand per input, by name or in the order of these calls. Calls in one
  // expression, which C++ may make in any order, count in the order in which they are written.
  // `site` tells which those are, since a default argument lives until its expression ends.
  GraphValue Input(std::string name,
                   const std::shared_ptr<detail::CallSite>& site =
                       std::make_shared<detail::CallSite>(detail::CallSite::current()));

  // The graph holds the tensor once, however often the value is used.
  GraphValue Constant(const Tensor& tensor);

  // An op with one result.
  GraphValue Apply(std::string_view op, const std::vector<GraphOperand>& operands,
                   const Attributes& attributes = {});

  // An op with several: auto [values, indices] = builder.Apply<2>("top_k", {x}, {{"k", 3}});
  template <size_t kResults>
  std::array<GraphValue, kResults> Apply(std::string_view op,
                                         const std::vector<GraphOperand>& operands,
                                         const Attributes& attributes = {}) {
    const std::vector<GraphValue> results = ApplyN(kResults, op, operands, attributes);
    const auto pick = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return std::array<GraphValue, kResults>{results[kIndex]...};
    };
    return pick(std::make_index_sequence<kResults>());
  }

  // The same, for a count that is known only at run time.
  std::vector<GraphValue> ApplyN(size_t results, std::string_view op,
                                 const std::vector<GraphOperand>& operands,
                                 const Attributes& attributes = {});

  // A stored graph, "NAME" or "NAME/VERSION", with an operand for each of its inputs.
  GraphValue Call(const std::string& model, const std::vector<GraphOperand>& operands) {
    return Apply("call", operands, {{"model", model}});
  }

  // One that has several outputs.
  template <size_t kResults>
  std::array<GraphValue, kResults> Call(const std::string& model,
                                        const std::vector<GraphOperand>& operands) {
    return Apply<kResults>("call", operands, {{"model", model}});
  }

  // Each run returns its results in the order of these calls.
  void Output(std::string name, const GraphValue& value);

  // The graph so far. Fails with Reason::kMalformed if it was given a value of another builder.
  absl::StatusOr<v1::Graph> Build() const;

 private:
  std::shared_ptr<detail::GraphDraft> draft_;
};

// The operators mean what they do in NumPy. Either side may be a number or a Tensor.

#define TENSORD_OPERATOR(symbol, op)                   \
  template <class A, detail::CombinesWith<A> B>        \
  GraphValue operator symbol(const A& a, const B& b) { \
    return detail::ApplyOperator(op, {a, b});          \
  }

// `a += b` makes `a` stand for the sum. Its copies, and its earlier uses, keep the old value.
#define TENSORD_ASSIGNING_OPERATOR(symbol, op)                                  \
  TENSORD_OPERATOR(symbol, op)                                                  \
  inline GraphValue& operator symbol##=(GraphValue& a, const GraphOperand& b) { \
    return a = detail::ApplyOperator(op, {a, b});                               \
  }

TENSORD_ASSIGNING_OPERATOR(+, "add")
TENSORD_ASSIGNING_OPERATOR(-, "subtract")
TENSORD_ASSIGNING_OPERATOR(*, "multiply")
TENSORD_ASSIGNING_OPERATOR(/, "divide")
TENSORD_ASSIGNING_OPERATOR(%, "remainder")
TENSORD_ASSIGNING_OPERATOR(&, "bitwise_and")
TENSORD_ASSIGNING_OPERATOR(|, "bitwise_or")
TENSORD_ASSIGNING_OPERATOR(^, "bitwise_xor")
TENSORD_OPERATOR(==, "equal")
TENSORD_OPERATOR(!=, "not_equal")
TENSORD_OPERATOR(<, "less")
TENSORD_OPERATOR(<=, "less_equal")
TENSORD_OPERATOR(>, "greater")
TENSORD_OPERATOR(>=, "greater_equal")

#undef TENSORD_ASSIGNING_OPERATOR
#undef TENSORD_OPERATOR

inline GraphValue operator-(const GraphValue& x) { return detail::ApplyOperator("negative", {x}); }
inline GraphValue operator~(const GraphValue& x) {
  return detail::ApplyOperator("bitwise_invert", {x});
}

}  // namespace tensord
