#include "proto/wire_writer.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include <google/protobuf/io/coded_stream.h>

#include "proto/codec.h"

namespace tensord {
namespace {

// A slice of its own costs more than copying this much.
constexpr size_t kCopiedBytes = 256;

enum WireType { kVarint = 0, kDelimited = 2 };

// A field's tag, and its value or its length.
std::string Prefix(int field, WireType type, uint64_t number) {
  using Stream = google::protobuf::io::CodedOutputStream;
  std::array<uint8_t, 16> bytes{};
  uint8_t* end = Stream::WriteTagToArray(field << 3 | type, bytes.data());
  end = Stream::WriteVarint64ToArray(number, end);
  return {reinterpret_cast<const char*>(bytes.data()), reinterpret_cast<const char*>(end)};
}

std::string DelimitedPrefix(int field, size_t size) { return Prefix(field, kDelimited, size); }

}  // namespace

void WireWriter::AppendTensor(std::initializer_list<int> path, const Tensor& tensor) {
  const size_t size = tensor.bytes().size();
  std::string shape;
  for (const int64_t extent : tensor.shape()) shape += Varint(extent);
  std::string head = Prefix(v1::Tensor::kDtypeFieldNumber, kVarint, Encode(tensor.dtype()));
  if (!shape.empty()) head += DelimitedPrefix(v1::Tensor::kShapeFieldNumber, shape.size()) + shape;
  if (size > 0) head += DelimitedPrefix(v1::Tensor::kDataFieldNumber, size);
  for (auto field = std::rbegin(path); field != std::rend(path); ++field) {
    head.insert(0, DelimitedPrefix(*field, head.size() + size));
  }
  // With room for what usually follows a small tensor, so that it grows only once.
  if (pending_.empty()) pending_.reserve(kCopiedBytes + std::min(size, kCopiedBytes));
  pending_ += head;
  Lend(tensor.buffer());
}

void WireWriter::AppendBytes(int field, const BufferPtr& bytes) {
  pending_ += DelimitedPrefix(field, bytes->size());
  Lend(bytes);
}

size_t WireWriter::size() const {
  size_t size = pending_.size();
  for (const grpc::Slice& slice : slices_) size += slice.size();
  return size;
}

void WireWriter::Nest(int field) {
  const std::string prefix = DelimitedPrefix(field, size());
  if (slices_.empty()) {
    pending_.insert(0, prefix);
  } else {
    slices_.emplace(slices_.begin(), prefix);
  }
}

void WireWriter::Lend(const BufferPtr& bytes) {
  if (bytes->size() <= kCopiedBytes) {
    pending_.append(reinterpret_cast<const char*>(bytes->data()), bytes->size());
    return;
  }
  Flush();
  slices_.emplace_back(
      bytes->data(), bytes->size(), [](void* owner) { delete static_cast<BufferPtr*>(owner); },
      new BufferPtr(bytes));
}

grpc::ByteBuffer WireWriter::Finish() && {
  Flush();
  const std::vector<grpc::Slice> slices = std::move(slices_);
  return {slices.data(), slices.size()};
}

void WireWriter::Flush() {
  flushed_bytes_ += pending_.size();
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
