// One use of an ONNX op while it is traced.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/onnx/body.h"

namespace tensord::onnx {

// What one call of a model works with.
struct Scope {
  Tracer& tracer;
  // By slot.
  Arrays values;
};

Arrays TraceBody(const Body& body, Scope& scope, Arrays inputs);

// Its methods throw TraceFailure.
class Node {
 public:
  Node(const Step& step, Scope& scope, Arrays inputs)
      : step_(step), scope_(scope), inputs_(std::move(inputs)) {}

  const Step& step() const { return step_; }
  int opset() const { return step_.opset; }
  std::string_view ours() const { return step_.op->ours; }
  Tracer& tracer() const { return scope_.tracer; }

  std::span<const Array> inputs() const { return inputs_; }
  // An input, which is left out if there are not so many.
  Array operator[](size_t index) const { return index < inputs_.size() ? inputs_[index] : Array(); }
  int64_t output_count() const { return std::ssize(step_.outputs); }
  bool Wants(size_t output) const {
    return output < step_.outputs.size() && step_.outputs[output] != kLeftOut;
  }

  bool Has(std::string_view name) const { return step_.attributes.contains(name); }
  // An attribute. Without a fallback, it is required.
  template <class T>
  T Get(std::string_view name, std::optional<T> fallback = std::nullopt) const {
    const auto found = step_.attributes.find(name);
    if (found == step_.attributes.end()) {
      if (!fallback) Fail(Reason::kMalformed, "needs the attribute {}", Quote(name));
      return *std::move(fallback);
    }
    const T* value = std::get_if<T>(found->second.get());
    if (value == nullptr) Fail(Reason::kMalformed, "attribute {} has the wrong type", Quote(name));
    return *value;
  }
  int64_t Int(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const {
    return Get(name, fallback);
  }
  bool Flag(std::string_view name, bool fallback = false) const {
    return Int(name, fallback ? 1 : 0) != 0;
  }
  // ONNX's floats have single precision, and so have their defaults.
  double Float(std::string_view name, std::optional<double> fallback = std::nullopt) const {
    return static_cast<float>(Get(name, fallback));
  }
  std::string Text(std::string_view name,
                   std::optional<std::string> fallback = std::nullopt) const {
    return Get(name, std::move(fallback));
  }
  // An integer from 1 on, small enough to multiply with another.
  int64_t Count(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  DType DTypeOr(std::string_view name, DType fallback) const;
  Array TensorAttribute(std::string_view name) const;
  // Integers that old opsets have as an attribute, and newer ones as an input.
  std::optional<Ints> IntsFrom(size_t input, std::string_view name) const;

  const Body& Subgraph(std::string_view name) const {
    return *Get<std::shared_ptr<const Body>>(name);
  }
  Arrays Trace(const Body& subgraph, Arrays inputs) const {
    return TraceBody(subgraph, scope_, std::move(inputs));
  }

  // An op of ours that has no operands.
  Array Make(std::string_view op, Attributes attributes) const;
  Array Full(const Shape& shape, const Scalar& value, DType dtype) const;
  // 0, 1, ..., count - 1
  Array Counting(int64_t count, DType dtype = DType::kInt64) const;
  // A vector.
  Array Constant(const Ints& values) const;
  Array Constant(const Floats& values) const;

 private:
  const Step& step_;
  Scope& scope_;
  Arrays inputs_;
};

// The same number, unless it is below `least` or too large to multiply with another.
int64_t CheckedSize(std::string_view name, int64_t size, int64_t least);

}  // namespace tensord::onnx
