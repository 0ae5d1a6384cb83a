// The copy-free reader and writer, with protobuf's own parser as the oracle.
#include <gtest/gtest.h>

#include "proto/codec.h"
#include "proto/wire_reader.h"
#include "proto/wire_writer.h"
#include "tensord/v1/tensor_service.pb.h"
#include "tests/support/quiet_protobuf.h"
#include "tests/support/reference.h"

namespace tensord::testing {
namespace {

// gRPC delivers a message in slices of any size.
grpc::ByteBuffer InSlices(const std::string& bytes, std::mt19937_64& random, size_t longest = 40) {
  std::vector<grpc::Slice> slices(1);
  for (size_t at = 0; at < bytes.size(); at += slices.back().size()) {
    slices.emplace_back(bytes.substr(at, 1 + random() % longest));
  }
  return {slices.data(), slices.size()};
}

std::string BytesOf(const std::string& token, const Payloads& payloads) {
  std::string data;
  payloads.ForEachChunk(token, [&](const uint8_t* chunk, size_t size) {
    data.append(reinterpret_cast<const char*>(chunk), size);
  });
  EXPECT_EQ(payloads.SizeOf(token), data.size());
  return data;
}

void Restore(v1::Operand& operand, const Payloads& payloads) {
  if (!operand.tensor().has_data()) return;
  operand.mutable_tensor()->set_data(BytesOf(operand.tensor().data(), payloads));
}

std::string RandomRequest(std::mt19937_64& random) {
  v1::RunRequest request;
  const auto fill = [&](v1::Operand& operand) {
    if (random() % 4 == 0) return operand.set_name("x");
    v1::Tensor& tensor = *operand.mutable_tensor();
    tensor.set_dtype(v1::DATA_TYPE_INT8);
    tensor.add_shape(static_cast<int64_t>(random() % 1000));
    if (random() % 4 == 0) return tensor.mutable_values()->add_ints(-1);
    for (uint64_t left = random() % 140; left > 0; --left) {
      tensor.mutable_data()->push_back(static_cast<char>(random()));
    }
  };
  for (uint64_t left = random() % 3; left > 0; --left) fill(*request.add_inputs());
  for (uint64_t left = random() % 3; left > 0; --left) {
    fill(*request.mutable_graph()->add_nodes()->add_inputs());
  }
  request.mutable_options()->set_device("cpu");
  return request.SerializeAsString();
}

TEST(Wire, ReadsWhatProtobufReadsAndRefusesWhatItRefuses) {
  QuietProtobuf();
  std::mt19937_64 random(7);
  int accepted = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string bytes = RandomRequest(random) + RandomRequest(random);  // The two merge.
    for (uint64_t left = random() % 3; left > 0; --left) {
      bytes[random() % bytes.size()] = static_cast<char>(random() % (trial % 2 == 0 ? 256 : 40));
    }
    if (random() % 8 == 0) bytes.resize(random() % bytes.size());

    v1::RunRequest expected;
    v1::RunRequest actual;
    const absl::StatusOr<Payloads> payloads = Payloads::Parse(InSlices(bytes, random), actual);
    ASSERT_EQ(payloads.ok(), expected.ParseFromString(bytes)) << "trial " << trial;
    if (!payloads.ok()) continue;
    ++accepted;
    if (actual.has_onnx()) actual.set_onnx(BytesOf(actual.onnx(), *payloads));
    for (v1::Operand& operand : *actual.mutable_inputs()) Restore(operand, *payloads);
    for (int i = 0; i < actual.graph().nodes_size(); ++i) {
      for (v1::Operand& operand : *actual.mutable_graph()->mutable_nodes(i)->mutable_inputs()) {
        Restore(operand, *payloads);
      }
    }
    expected.DiscardUnknownFields();
    actual.DiscardUnknownFields();
    ASSERT_EQ(actual.DebugString(), expected.DebugString()) << "trial " << trial;
  }
  EXPECT_GT(accepted, 5000);
  EXPECT_LT(accepted, 19'000);
}

TEST(Wire, WritesWhatProtobufWritesAndLendsTheElements) {
  std::mt19937_64 random(7);
  for (const Shape& shape : std::vector<Shape>{{}, {0, 3}, {2, 300}}) {
    const Tensor tensor = RandomBits(DType::kFloat32, shape, random);
    v1::ExecuteRequest expected;
    v1::Tensor& encoded = *expected.add_inputs()->mutable_tensor() = Encode(tensor.type());
    if (!tensor.bytes().empty()) encoded.set_data(tensor.bytes().data(), tensor.bytes().size());

    WireWriter writer;
    writer.AppendTensor({v1::ExecuteRequest::kInputsFieldNumber, v1::Operand::kTensorFieldNumber},
                        tensor);
    std::vector<grpc::Slice> slices;
    ASSERT_TRUE(std::move(writer).Finish().Dump(&slices).ok());
    std::string bytes;
    for (const grpc::Slice& slice : slices) bytes.append(slice.begin(), slice.end());
    EXPECT_EQ(bytes, expected.SerializeAsString());
    if (tensor.bytes().size() < 1000) continue;  // A few bytes are copied.
    EXPECT_EQ(static_cast<const void*>(slices.back().begin()), tensor.bytes().data());
    slices.clear();
    EXPECT_EQ(tensor.buffer().use_count(), 1);
  }
}

TEST(Wire, SaysWhatParsingWillTakeBeforeItParses) {
  v1::Tensor tensor;
  for (int i = 0; i < 100'000; ++i) tensor.mutable_values()->mutable_ints()->Add(1);
  const grpc::ByteBuffer wire = Serialize(tensor);
  v1::Tensor parsed;
  size_t announced = 0;
  const auto refuse = [&](size_t bytes) {
    announced = bytes;
    return absl::ResourceExhaustedError("no");
  };
  EXPECT_FALSE(Payloads::Parse(wire, parsed, refuse).ok());
  EXPECT_FALSE(parsed.has_values());
  ASSERT_TRUE(Payloads::Parse(wire, parsed).ok());
  EXPECT_GE(announced, parsed.SpaceUsedLong());
}

TEST(Wire, AsksForRoomWhileItScans) {
  std::string empty_chunks;
  for (int i = 0; i < 1'000'000; ++i) empty_chunks += std::string("\x12\x00", 2);
  const grpc::Slice slice(empty_chunks);
  size_t asked = 0;
  const auto up_to_a_mebibyte = [&](size_t bytes) {
    return (asked += bytes) > 1 << 20 ? absl::ResourceExhaustedError("no") : absl::OkStatus();
  };
  v1::UploadRequest request;
  EXPECT_FALSE(Payloads::Parse({&slice, 1}, request, up_to_a_mebibyte).ok());
  EXPECT_LT(asked, 3 << 20);
}

TEST(Wire, LeavesElementsWhereTheyArrived) {
  v1::ExecuteRequest request;
  request.add_inputs()->mutable_tensor()->set_data(std::string(5000, 'x'));
  const grpc::Slice slice(request.SerializeAsString());
  const Payloads payloads = Payloads::Parse(grpc::ByteBuffer(&slice, 1), request).value();
  std::vector<const uint8_t*> chunks;
  payloads.ForEachChunk(request.inputs(0).tensor().data(),
                        [&](const uint8_t* data, size_t) { chunks.push_back(data); });
  EXPECT_EQ(chunks, std::vector{slice.end() - 5000});
}

TEST(Wire, CopiesALargeFieldToAnyAddressAndNoFurther) {
  std::mt19937_64 random(7);
  for (const size_t size : {kBeyondTheCache - 1, kBeyondTheCache, kBeyondTheCache + 77}) {
    std::string data(size, 0);
    std::ranges::generate(data, std::ref(random));
    v1::UploadRequest request;
    request.set_chunk(data);
    const Payloads payloads =
        Payloads::Parse(InSlices(request.SerializeAsString(), random, 9000), request).value();
    std::string out(size + 4, '-');
    payloads.CopyTo(request.chunk(), reinterpret_cast<std::byte*>(&out[3]), size);
    EXPECT_TRUE(out == "---" + data + "-") << size;
  }
}

}  // namespace
}  // namespace tensord::testing
