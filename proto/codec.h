// Between the wire's messages and the library's types. Every Decode checks what it reads.
#pragma once

#include <absl/status/statusor.h>

#include "kernels/core/attribute.h"
#include "kernels/core/scalar.h"
#include "kernels/core/tensor.h"
#include "tensord/v1/graph.pb.h"
#include "tensord/v1/tensor.pb.h"

namespace tensord {

class Payloads;

using AttributeMap = google::protobuf::Map<std::string, v1::Attribute>;

v1::DataType Encode(DType dtype);
// With no content.
v1::Tensor Encode(const TensorType& type);
v1::Scalar Encode(const Scalar& scalar);
v1::Attribute Encode(const Attribute& attribute);
AttributeMap Encode(const Attributes& attributes);
// With its content in `values`.
v1::Tensor EncodeAsValues(const Tensor& tensor);

absl::StatusOr<DType> Decode(v1::DataType dtype);
absl::StatusOr<Scalar> Decode(const v1::Scalar& scalar);
absl::StatusOr<Attributes> Decode(const AttributeMap& attributes);

// As Explain takes and gives it: an extent may be kUnknownExtent.
absl::StatusOr<TensorType> DecodeExplainedType(const v1::Tensor& tensor);

// A tensor of a skeleton (wire_reader.h) is read in three steps, of which only the last needs
// memory: its type, whether it has as much content as that needs, and the content.
absl::StatusOr<TensorType> DecodeType(const v1::Tensor& tensor);
absl::Status CheckContentSize(const v1::Tensor& tensor, const TensorType& type,
                              const Payloads& payloads);
absl::Status DecodeContent(const v1::Tensor& tensor, DType dtype, const Payloads& payloads,
                           Buffer& out);

// All three, onto the heap.
absl::StatusOr<Tensor> Decode(const v1::Tensor& tensor, const Payloads& payloads);

}  // namespace tensord
