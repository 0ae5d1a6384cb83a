// The reader of REST requests. Whatever elements it accepts are written within the room that was
// promised, as JSON that reads back the same. A zero byte ends the JSON, and begins the binary
// part.
#include <algorithm>
#include <string>

#include <nlohmann/json.hpp>

#include "kernels/core/errors.h"
#include "server/handlers/inference/json_request.h"
#include "server/handlers/inference/json_tensor.h"
#include "server/handlers/inference/metadata.h"
#include "tests/fuzz/fuzz.h"

namespace tensord {
namespace {

absl::StatusOr<Tensor> Read(std::string_view text, const TensorType& type) {
  RETURN_IF_ERROR(CheckShape(type.shape));
  RETURN_IF_ERROR(CheckJsonCount(text, type));
  const BufferPtr elements = Buffer::OnHeap(type.bytes());
  RETURN_IF_ERROR(ReadJsonElements(text, type, *elements, {}));
  return Tensor(type, elements);
}

void CheckText(const Tensor& tensor) {
  const BufferPtr room = Buffer::OnHeap(MostJsonBytes(tensor.type()));
  const absl::StatusOr<size_t> size = WriteJsonElements(tensor, *room, {});
  Require(size.ok() && *size <= room->size(), "the text fits in its room");
  const std::string_view text(reinterpret_cast<const char*>(room->data()), *size);
  Require(nlohmann::json::accept(text), "the text is JSON");
  const absl::StatusOr<Tensor> again = Read(text, tensor.type());
  Require(again.ok() && std::ranges::equal(again->bytes(), tensor.bytes()),
          "the text reads back the same");
}

}  // namespace
}  // namespace tensord

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensord;
  const std::string_view body(reinterpret_cast<const char*>(data), size);
  const std::string_view json = body.substr(0, body.find('\0'));
  std::ignore = ParseIndexRequest(body);
  const auto parsed = ParseInferRequest(json, body.substr(std::min(size, json.size() + 1)));
  for (int i = 0; parsed.ok() && i < parsed->request.inputs_size(); ++i) {
    const auto& input = parsed->request.inputs(i);
    const absl::StatusOr<DType> dtype = DecodeDatatype(input.datatype());
    if (!dtype.ok()) continue;
    const TensorType type{*dtype, {input.shape().begin(), input.shape().end()}};
    if (const auto tensor = Read(parsed->contents[i].bytes, type); tensor.ok()) CheckText(*tensor);
  }
  return 0;
}
