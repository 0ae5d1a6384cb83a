#include "server/reply.h"

#include <algorithm>

#include "kernels/core/errors.h"
#include "proto/codec.h"
#include "server/operands.h"

namespace tensord {
namespace {

constexpr int kOutputsField = v1::RunResponse::kOutputsFieldNumber;
static_assert(kOutputsField == v1::ExecuteResponse::kOutputsFieldNumber);

constexpr size_t kLongestVarint = 10;

size_t WireSizeOf(DType dtype, v1::Encoding encoding) {
  if (encoding != v1::ENCODING_VALUES) return SizeOf(dtype);
  switch (KindOf(dtype)) {
    case Kind::kBool:
      return 1;
    case Kind::kFloat:
      return sizeof(double);
    case Kind::kComplex:
      return 2 * sizeof(double);
    default:
      return kLongestVarint;
  }
}

}  // namespace

absl::Status CheckOptions(const v1::Options& options, size_t result_count) {
  if (!v1::Encoding_IsValid(options.encoding())) {
    return Error(Reason::kMalformed, "encoding {} is unknown",
                 static_cast<int>(options.encoding()));
  }
  const auto& names = options.store_as();
  if (!names.empty() && static_cast<size_t>(names.size()) != result_count) {
    return Error(Reason::kMalformed, "store_as has {} for {}", Counted(names.size(), "name"),
                 Counted(result_count, "result"));
  }
  if (std::any_of(names.begin(), names.end(), [](const auto& name) { return !name.empty(); })) {
    return NoSessionError("store_as");
  }
  return options.release().empty() ? absl::OkStatus() : NoSessionError("release");
}

double ReplySizeBound(const Plan& plan, v1::Encoding encoding) {
  constexpr size_t kStatsAndId = 160;
  constexpr size_t kTagsAndLengths = 24;
  double bytes = kStatsAndId;
  for (const Output& output : plan.outputs) {
    const TensorType& type = output.type;
    bytes += static_cast<double>(kTagsAndLengths + kLongestVarint * type.shape.size() +
                                 type.count() * WireSizeOf(type.dtype, encoding));
  }
  return bytes;
}

void AppendOutputs(std::span<const Tensor> outputs, v1::Encoding encoding, WireWriter& writer) {
  for (const Tensor& output : outputs) {
    if (encoding == v1::ENCODING_VALUES) {
      v1::RunResponse part;
      *part.add_outputs() = EncodeAsValues(output);
      writer.Append(part);
    } else {
      writer.AppendTensor({kOutputsField}, output);
    }
  }
}

}  // namespace tensord
