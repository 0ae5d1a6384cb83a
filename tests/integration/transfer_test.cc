// Upload and Download, through generated stubs at gRPC's default limits.
#include "proto/metadata.h"
#include "tests/support/calls.h"
#include "tests/support/reference.h"

namespace tensord::testing {
namespace {

using enum absl::StatusCode;

class Transfer : public ::testing::Test {
 protected:
  explicit Transfer(const Strings& flags = {"--memory-limit", "4GiB", "--max-message-size",
                                            "64KiB"})
      : server_(flags) {}

  void TearDown() override {
    EXPECT_EQ(session_.Close(), absl::OkStatus());
    EXPECT_TRUE(Eventually([&] { return server_.MemoryUsed() == 0; }));
  }

  absl::Status Upload(const Strings& messages) {
    InSession context(session_.id());
    v1::UploadResponse response;
    const auto writer = stub_->Upload(&context, &response);
    for (const std::string& text : messages) writer->Write(FromText<v1::UploadRequest>(text));
    writer->WritesDone();
    return FromGrpc(writer->Finish(), context);
  }

  absl::StatusOr<std::string> Download(const std::string& request) {
    InSession context(session_.id());
    const auto reader = stub_->Download(&context, FromText<v1::DownloadRequest>(request));
    std::string bytes;
    v1::DownloadResponse response;
    for (bool first = true; reader->Read(&response); first = false) {
      EXPECT_EQ(response.has_header(), first);
      bytes += response.chunk();
    }
    const absl::Status status = FromGrpc(reader->Finish(), context);
    if (!status.ok()) return status;
    return bytes;
  }

  static std::string Header(size_t bytes, const std::string& dtype = "UINT8") {
    return "header { name: 'x' tensor { dtype: DATA_TYPE_" + dtype +
           " shape: " + std::to_string(bytes) + " } } ";
  }

  Server server_;
  std::unique_ptr<v1::TensorService::Stub> stub_ = NewStub(server_);
  Session session_ = Must(server_.client().OpenSession());
};

TEST_F(Transfer, ChunksMayBeCutAnywhere) {
  ASSERT_EQ(Upload({Header(2, "FLOAT32") + "chunk: 'abc'", "", "chunk: 'defg'", "chunk: 'h'"}),
            absl::OkStatus());
  EXPECT_EQ(Must(Download("name: 'x'")), "abcdefgh");
  ASSERT_EQ(Upload({Header(3, "BOOL"), "chunk: '\\000\\002'", "chunk: '\\377'"}), absl::OkStatus());
  EXPECT_EQ(Must(Download("name: 'x'")), std::string("\0\1\1", 3));
}

TEST_F(Transfer, ADownloadResumesAtAnyOffset) {
  std::mt19937_64 random(1);
  const Tensor x = RandomBits(DType::kUint8, {9'000'001}, random);
  Must(session_.Upload(x, "x"));
  const std::string bytes(reinterpret_cast<const char*>(x.bytes().data()), x.bytes().size());
  for (const size_t offset : {0, 1, 1 << 20, 9'000'000, 9'000'001}) {
    EXPECT_TRUE(Must(Download("name: 'x' offset: " + std::to_string(offset))) ==
                bytes.substr(offset));
  }
  EXPECT_TRUE(Failed(Download("name: 'x' offset: 9000002").status(), kInvalidArgument,
                     Reason::kIndex, {"9000002", "9000001 bytes"}));
  EXPECT_TRUE(
      Failed(Download("name: 'y'").status(), kNotFound, Reason::kTensorNotFound, {"\"y\""}));
}

TEST_F(Transfer, AFailedUploadLeavesTheTensorThatItWouldHaveReplaced) {
  ASSERT_EQ(Upload({Header(3) + "chunk: 'old'"}), absl::OkStatus());
  const auto expect_malformed = [&](const Strings& messages, const Strings& parts) {
    EXPECT_TRUE(Failed(Upload(messages), kInvalidArgument, Reason::kMalformed, parts));
  };
  expect_malformed({}, {"no header"});
  expect_malformed({"chunk: 'new'"}, {"first message"});
  expect_malformed({Header(3), Header(3)}, {"no other"});
  expect_malformed({Header(3), "chunk: 'ne'"}, {"needs 3 bytes", "2 came"});
  expect_malformed({Header(3), "chunk: 'ne'", "chunk: 'wer'"}, {"needs 3 bytes", "5 came"});
  expect_malformed({"header { name: 'x' tensor { dtype: DATA_TYPE_UINT8 data: 'a' } }"},
                   {"no content"});
  EXPECT_EQ(ReasonOf(Upload({"header { name: 'x' tensor { dtype: DATA_TYPE_UINT8 shape: -1 } }"})),
            Reason::kShape);
  EXPECT_EQ(
      ReasonOf(Upload({"header { name: 'x' tensor { dtype: DATA_TYPE_UINT8 } device: 'tpu' }"})),
      Reason::kDeviceNotFound);
  EXPECT_TRUE(Failed(Upload({Header(size_t{1} << 50)}), kResourceExhausted, Reason::kOutOfMemory,
                     {"1 PiB", "memory-limit"}));
  EXPECT_EQ(Must(Download("name: 'x'")), "old");
}

TEST_F(Transfer, AnUploadThatIsBrokenHalfwayLeavesNothing) {
  InSession context(session_.id());
  v1::UploadResponse response;
  const auto writer = stub_->Upload(&context, &response);
  auto half = FromText<v1::UploadRequest>(Header(4 << 20));
  half.set_chunk(std::string(2 << 20, 'x'));
  ASSERT_TRUE(writer->Write(half));
  ASSERT_TRUE(Eventually([&] { return server_.MemoryUsed() >= 4 << 20; }));
  EXPECT_TRUE(Must(session_.List()).empty());
  context.TryCancel();
  EXPECT_TRUE(Eventually([&] { return server_.MemoryUsed() == 0; }));
  EXPECT_TRUE(Must(session_.List()).empty());
}

TEST_F(Transfer, AnUploadThatIsCancelledAfterItsLastByteStoresNothing) {
  ASSERT_EQ(Upload({Header(3) + "chunk: 'old'"}), absl::OkStatus());
  InSession context(session_.id());
  v1::UploadResponse response;
  const auto writer = stub_->Upload(&context, &response);
  ASSERT_TRUE(writer->Write(FromText<v1::UploadRequest>(Header(3) + "chunk: 'new'")));
  ASSERT_TRUE(Eventually([&] { return server_.MemoryUsed() == 6; }));
  context.TryCancel();
  EXPECT_TRUE(Eventually([&] { return server_.Metric("tensord_calls_total", "CANCELLED") == 1; }));
  EXPECT_EQ(Must(Download("name: 'x'")), "old");
}

TEST_F(Transfer, ADownloadIsOfTheTensorAsItWasWhenItBegan) {
  Must(session_.Upload(Filled(64 << 20, 1), "x"));
  const auto replace_it = [&](size_t bytes, size_t /*total*/) {
    if (bytes > kChunkBytes) return;
    Must(
        session_.Execute("add", {RemoteTensor{"x"}, 1}, {}, {.store_as = {"x"}, .release = {"x"}}));
  };
  const Tensor x = Must(session_.Download({"x"}, {.progress = replace_it}));
  EXPECT_EQ(std::ranges::count(x.values<float>(), 1), 16 << 20);
  EXPECT_EQ(Must(session_.Download({"x"})).values<float>().back(), 2);
}

TEST_F(Transfer, ThreeGibibytes) {
  if (kSanitized) GTEST_SKIP() << "too large for a sanitizer's shadow memory";
  constexpr size_t kBytes = size_t{3} << 30;
  constexpr size_t kChunk = 3 << 20;
  InSession up(session_.id());
  v1::UploadResponse response;
  const auto writer = stub_->Upload(&up, &response);
  ASSERT_TRUE(writer->Write(FromText<v1::UploadRequest>(Header(kBytes / 4, "UINT32"))));
  v1::UploadRequest request;
  request.mutable_chunk()->resize(kChunk);
  for (uint32_t next = 0; next < kBytes / 4;) {
    for (uint32_t& element :
         std::span(reinterpret_cast<uint32_t*>(request.mutable_chunk()->data()), kChunk / 4)) {
      element = next++;
    }
    ASSERT_TRUE(writer->Write(request));
  }
  writer->WritesDone();
  ASSERT_TRUE(writer->Finish().ok());

  // It fits in the 4 GiB only by taking its operand's place.
  const RemoteTensor y = Must(session_.Execute("add", {RemoteTensor{"x"}, 7}, {},
                                               {.store_as = {"y"}, .release = {"x"}}))
                             .stored.at(0);
  InSession down(session_.id());
  const auto reader = stub_->Download(&down, FromText<v1::DownloadRequest>("name: 'y'"));
  uint32_t expected = 7;
  uint32_t wrong = 0;
  for (v1::DownloadResponse part; reader->Read(&part);) {
    for (const uint32_t element : std::span(reinterpret_cast<const uint32_t*>(part.chunk().data()),
                                            part.chunk().size() / 4)) {
      wrong |= element ^ expected++;
    }
  }
  EXPECT_TRUE(reader->Finish().ok());
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(expected, kBytes / 4 + 7);
}

class StalledTransfer : public Transfer {
 protected:
  StalledTransfer() : Transfer({"--max-stall-time", "200ms"}) {}
};

TEST_F(StalledTransfer, AnUploadIsCancelled) {
  InSession context(session_.id());
  v1::UploadResponse response;
  const auto writer = stub_->Upload(&context, &response);
  ASSERT_TRUE(writer->Write(FromText<v1::UploadRequest>(Header(1 << 20))));
  EXPECT_EQ(writer->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(
      Eventually([&] { return server_.Log().find("max-stall-time") != std::string::npos; }));
}

TEST_F(StalledTransfer, ADownloadIsCancelled) {
  Must(session_.Execute("tile", {Filled(4)}, {{"repetitions", 32 << 20}}, {.store_as = {"x"}}));
  InSession context(session_.id());
  const auto reader = stub_->Download(&context, FromText<v1::DownloadRequest>("name: 'x'"));
  EXPECT_TRUE(Eventually([&] { return server_.Metric("tensord_calls_total", "CANCELLED") == 1; }));
}

}  // namespace
}  // namespace tensord::testing
