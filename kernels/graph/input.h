// All that planning may know of a graph's inputs. A plan serves every run that agrees in these.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "kernels/core/layout.h"
#include "kernels/core/scalar.h"
#include "kernels/core/tensor.h"

namespace tensord {

// Where a tensor is when the run begins.
enum class Home : uint8_t {
  // In the host's memory, as it came with the request. The run pays for having it on the device.
  kHost,
  // On the device, and paid for.
  kDevice,
  // The same, and it has a name, so a result that is stored may be a view of it.
  kSession,
};

// Whether the run may write over a tensor.
enum class Ownership : uint8_t {
  // No: someone needs it afterwards.
  kBorrowed,
  // Yes, from the start.
  kDonated,
  // Only once nothing can fail any more, since it stays unless the run succeeds.
  kReplaced,
};

struct TensorInput {
  TensorType type;
  // Unless the elements are all of the buffer, in order.
  std::optional<View> view;
  Home home = Home::kHost;
  Ownership ownership = Ownership::kDonated;
  // The first input that has the same buffer, if that is another.
  std::optional<size_t> same_buffer_as;
};

// Its value is not part of the plan.
struct ScalarInput {
  explicit ScalarInput(const Scalar& scalar)
      : default_dtype(scalar.default_dtype()), held_by(scalar.IntegersThatHoldIt()) {}

  DType default_dtype;
  uint8_t held_by;
};

// What an earlier segment has measured.
struct Extent {
  int64_t value;
};

using InputType = std::variant<TensorInput, ScalarInput, Extent>;

// Appends bytes that are the same only for the same types.
void AppendKey(std::span<const InputType> types, std::string& key);

}  // namespace tensord
