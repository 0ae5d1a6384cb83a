// A value while a graph is traced. Its type is always known, and its elements if they are few and
// follow from constants and shapes.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/core/errors.h"
#include "server/runtime/operand.h"

namespace tensord {

// Tracing throws its errors, so that a model's ops can be written as formulas. Trace catches them.
struct TraceFailure {
  absl::Status status;
};

template <class... Args>
[[noreturn]] void Fail(Reason reason, fmt::format_string<Args...> format, Args&&... args) {
  throw TraceFailure{Error(reason, format, std::forward<Args>(args)...)};
}

inline void OrFail(absl::Status status) {
  if (!status.ok()) throw TraceFailure{std::move(status)};
}

template <class T>
T OrFail(absl::StatusOr<T> result) {
  OrFail(result.status());
  return *std::move(result);
}

class Tracer;

// Cheap to copy. A tensor that has been computed lives for as long as an Array has it.
class Array {
 public:
  // An optional operand that is left out.
  Array() = default;
  // A number with no dtype of its own.
  template <std::convertible_to<Scalar> T>
  Array(T number) : Array(nullptr, {Scalar(number).default_dtype()}, Scalar(number)) {}

  bool given() const { return cell_ != nullptr; }
  const TensorType& type() const { return cell().type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return std::ssize(shape()); }
  int64_t count() const { return type().count(); }
  bool is_scalar() const {
    const auto* source = std::get_if<Source>(&cell().origin);
    return tracer() == nullptr || (source && std::holds_alternative<Scalar>(source->operand));
  }
  // Null unless its elements are known without running anything.
  const Tensor* known() const { return std::get_if<Tensor>(&cell().origin); }
  // Null for a number.
  Tracer* tracer() const { return cell().tracer; }
  bool operator==(const Array&) const = default;

 private:
  friend class Tracer;

  struct Source {
    Operand operand;
  };
  // A monostate is a result of a node that has not run.
  using Origin = std::variant<std::monostate, Tensor, Scalar, Source>;

  struct Cell {
    Tracer* tracer;
    TensorType type;
    Origin origin;
    // Its number in the graph that is being recorded.
    std::optional<size_t> value;
  };

  explicit Array(std::shared_ptr<Cell> cell) : cell_(std::move(cell)) {}
  Array(Tracer* tracer, TensorType type, Origin origin)
      : cell_(std::make_shared<Cell>(Cell{tracer, std::move(type), std::move(origin)})) {}

  Cell& cell() const {
    if (!given()) Fail(Reason::kMalformed, "an input that it needs is left out");
    return *cell_;
  }

  std::shared_ptr<Cell> cell_;
};

// An op's results. Most have one.
struct Arrays : std::vector<Array> {
  using vector::vector;
  Arrays(Array array) { push_back(std::move(array)); }
};

}  // namespace tensord
