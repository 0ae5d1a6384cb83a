// The .npy reader. Whatever it accepts is a sound tensor, which survives being written and read.
#include "kernels/formats/npy.h"

#include <algorithm>

#include "tests/fuzz/fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using tensord::Buffer;
  const auto parse = [](std::string_view bytes, std::optional<tensord::DType> dtype) {
    const tensord::BufferPtr file = Buffer::OnHeap(bytes.size());
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(file->data()));
    return tensord::ParseNpy(file, dtype);
  };
  const auto tensor = parse({reinterpret_cast<const char*>(data), size}, std::nullopt);
  if (!tensor.ok()) return 0;
  const std::span<const std::byte> bytes = tensor->bytes();
  Require(bytes.size() == tensor->type().bytes(), "a tensor has the bytes that its type needs");
  Require(tensor->dtype() != tensord::DType::kBool ||
              std::ranges::count_if(bytes, [](std::byte b) { return b > std::byte{1}; }) == 0,
          "bools are 0 or 1");
  const auto again = parse(tensord::NpyHeader(tensor->type())
                               .append(reinterpret_cast<const char*>(bytes.data()), bytes.size()),
                           tensor->dtype());
  Require(
      again.ok() && again->type() == tensor->type() && std::ranges::equal(again->bytes(), bytes),
      "what is written reads back the same");
  return 0;
}
