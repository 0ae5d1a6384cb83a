#include "proto/wire_writer.h"

#include <array>
#include <iterator>
#include <utility>

#include <google/protobuf/io/coded_stream.h>

#include "proto/codec.h"

namespace tensord {
namespace {

enum WireType { kVarint = 0, kDelimited = 2 };

std::string Tag(int field, WireType type) { return Varint(field << 3 | type); }

std::string DelimitedPrefix(int field, size_t size) {
  return Tag(field, kDelimited) + Varint(size);
}

grpc::Slice Lend(const BufferPtr& buffer) {
  return {buffer->data(), buffer->size(),
          [](void* owner) { delete static_cast<BufferPtr*>(owner); }, new BufferPtr(buffer)};
}

}  // namespace

void WireWriter::AppendTensor(std::initializer_list<int> path, const Tensor& tensor) {
  const size_t size = tensor.bytes().size();
  std::string shape;
  for (const int64_t extent : tensor.shape()) shape += Varint(extent);
  std::string head = Tag(v1::Tensor::kDtypeFieldNumber, kVarint) + Varint(Encode(tensor.dtype()));
  if (!shape.empty()) head += DelimitedPrefix(v1::Tensor::kShapeFieldNumber, shape.size()) + shape;
  if (size > 0) head += DelimitedPrefix(v1::Tensor::kDataFieldNumber, size);
  for (auto field = std::rbegin(path); field != std::rend(path); ++field) {
    head.insert(0, DelimitedPrefix(*field, head.size() + size));
  }
  pending_ += head;
  if (size == 0) return;
  Flush();
  slices_.push_back(Lend(tensor.buffer()));
}

grpc::ByteBuffer WireWriter::Finish() && {
  Flush();
  const std::vector<grpc::Slice> slices = std::move(slices_);
  return {slices.data(), slices.size()};
}

void WireWriter::Flush() {
  if (!pending_.empty()) slices_.emplace_back(std::exchange(pending_, {}));
}

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  WireWriter writer;
  writer.Append(message);
  return std::move(writer).Finish();
}

std::string Varint(uint64_t value) {
  std::array<uint8_t, 10> bytes{};
  uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes.data());
  return {bytes.data(), end};
}

}  // namespace tensord
