#include "kernels/graph/input.h"

#include <array>

namespace tensord {

void AppendKey(std::span<const InputType> types, std::string& key) {
  const auto append = [&](std::span<const int64_t> numbers) {
    key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  };
  const auto append_bytes = [&](auto... small) { key += {static_cast<char>(small)...}; };
  for (const InputType& type : types) {
    append_bytes(type.index());
    if (const auto* scalar = std::get_if<ScalarInput>(&type)) {
      append_bytes(scalar->default_dtype, scalar->held_by);
    } else if (const auto* extent = std::get_if<Extent>(&type)) {
      append({&extent->value, 1});
    } else {
      const auto& [tensor, view, home, ownership, same_buffer_as] = std::get<TensorInput>(type);
      append_bytes(tensor.dtype, tensor.shape.size(), home, ownership, view.has_value(),
                   same_buffer_as.has_value());
      append(tensor.shape);
      if (same_buffer_as) append(std::array{static_cast<int64_t>(*same_buffer_as)});
      if (!view) continue;
      append(view->layout.strides);
      append(std::array{view->layout.offset, view->buffer_count});
    }
  }
}

}  // namespace tensord
