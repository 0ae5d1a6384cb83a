#include "server/onnx/tensors.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "kernels/graph/terms.h"
#include "proto/onnx_file.h"
#include "server/runtime/transfer.h"

namespace tensord::onnx {
namespace {

// More floats than this are a weight, which a GPU should not be sent with each call.
constexpr int64_t kMostFloatsOnHost = 10;

using Writer = std::function<absl::Status(Buffer&)>;

// A list has an entry for each element, or each part of a complex one, whose low bytes are its own.
template <class T>
absl::StatusOr<Writer> WriterOf(const google::protobuf::RepeatedField<T>& list,
                                const TensorType& type) {
  const size_t size = SizeOf(PartOf(type.dtype));
  RETURN_IF_ERROR(CheckByteCount(type, list.size() * size));
  return [&list, size](Buffer& out) {
    for (int i = 0; i < list.size(); ++i) std::memcpy(out.data() + i * size, &list[i], size);
    return absl::OkStatus();
  };
}

absl::StatusOr<Writer> WriterOfFile(const TensorProto& tensor, const TensorType& type,
                                    const Loading& loading) {
  if (loading.folder.empty()) {
    return Error(Reason::kValue, "its data is in another file, which a request cannot bring");
  }
  ASSIGN_OR_RETURN(const ExternalData data, FindExternalData(tensor, loading.folder));
  const bool has_length =
      std::ranges::count(tensor.external_data(), "length", &TensorProto::Entry::key) > 0;
  if (has_length || data.size < type.bytes()) RETURN_IF_ERROR(CheckByteCount(type, data.size));
  loading.on_file(data.path);
  return [data](Buffer& out) {
    std::ifstream file(data.path, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(data.offset));
    file.read(reinterpret_cast<char*>(out.data()), static_cast<std::streamsize>(out.size()));
    return file ? absl::OkStatus() : Error(Reason::kValue, "{} cannot be read", data.path.string());
  };
}

// Checks that there are as many elements as the type needs, before any memory is taken for them.
absl::StatusOr<Writer> WriterOf(const TensorProto& tensor, const TensorType& type,
                                const Payloads& payloads, const Loading& loading) {
  if (tensor.data_location() == 1) return WriterOfFile(tensor, type, loading);
  if (tensor.has_raw_data()) {
    RETURN_IF_ERROR(CheckByteCount(type, payloads.SizeOf(tensor.raw_data())));
    return [&](Buffer& out) {
      payloads.CopyTo(tensor.raw_data(), out.data(), out.size());
      return absl::OkStatus();
    };
  }
  switch (PartOf(type.dtype)) {
    case DType::kFloat32:
      return WriterOf(tensor.float_data(), type);
    case DType::kFloat64:
      return WriterOf(tensor.double_data(), type);
    case DType::kInt64:
      return WriterOf(tensor.int64_data(), type);
    case DType::kUint32:
    case DType::kUint64:
      return WriterOf(tensor.uint64_data(), type);
    default:
      return WriterOf(tensor.int32_data(), type);
  }
}

}  // namespace

absl::StatusOr<DType> DTypeOfNumber(int64_t number) {
  const std::string name = OnnxTypeName(number);
  if (const std::optional<DType> dtype = DTypeNamed(name)) return *dtype;
  return Error(Reason::kDType, "the element type {} is not supported", name);
}

absl::StatusOr<Stored> LoadTensor(const TensorProto& tensor, const Payloads& payloads,
                                  const Loading& loading) {
  ASSIGN_OR_RETURN(const DType dtype, DTypeOfNumber(tensor.data_type()));
  const TensorType type{dtype, {tensor.dims().begin(), tensor.dims().end()}};
  RETURN_IF_ERROR(CheckShape(type.shape));
  ASSIGN_OR_RETURN(const Writer writer, WriterOf(tensor, type, payloads, loading));
  const auto write = [&](Buffer& out) {
    if (out.size() > 0) RETURN_IF_ERROR(writer(out));
    if (dtype == DType::kBool) NormalizeBools(out);
    return absl::OkStatus();
  };
  if (IsInexact(dtype) ? type.count() <= kMostFloatsOnHost : type.bytes() <= kSmallConstantBytes) {
    RETURN_IF_ERROR(loading.make_room(type.bytes()));
    const BufferPtr elements = Buffer::OnHeap(type.bytes());
    RETURN_IF_ERROR(write(*elements));
    return Tensor(type, elements);
  }
  RETURN_IF_ERROR(CheckNotStopped(loading.context.stop));
  ASSIGN_OR_RETURN(BufferPtr elements, Allocate(type.bytes(), loading.context));
  RETURN_IF_ERROR(Fill(elements, loading.context, write));
  elements->set_owner(loading.owner);
  return std::make_shared<const Resident>(
      Resident{type, std::move(elements), &loading.context.device});
}

absl::StatusOr<Model::Port> PortOf(const ValueInfoProto& value) {
  const TypeProto& type = value.type();
  if (!type.has_tensor_type()) {
    const std::string_view kind = type.has_sequence_type()        ? "a sequence"
                                  : type.has_map_type()           ? "a map"
                                  : type.has_sparse_tensor_type() ? "a sparse tensor"
                                  : type.has_optional_type()      ? "an optional"
                                                                  : "of no declared type";
    return Error(Reason::kDType, "it is {}, and only dense tensors are supported", kind);
  }
  ASSIGN_OR_RETURN(const DType dtype, DTypeOfNumber(type.tensor_type().elem_type()));
  Model::Port port{value.name(), dtype};
  if (!type.tensor_type().has_shape()) return port;
  Shape& shape = port.shape.emplace();
  for (const TypeProto::Dimension& extent : type.tensor_type().shape().dim()) {
    shape.push_back(extent.has_dim_value() ? std::max(extent.dim_value(), kUnknownExtent)
                                           : kUnknownExtent);
  }
  Shape least = shape;
  std::ranges::replace(least, kUnknownExtent, 1);
  RETURN_IF_ERROR(CheckShape(least));
  return port;
}

}  // namespace tensord::onnx
