// The wire as any language's generated stub sees it, and requests that only such a stub can send.
#include <gmock/gmock.h>
#include <grpcpp/impl/client_unary_call.h>

#include "tests/support/calls.h"
#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum absl::StatusCode;
using ::testing::ElementsAre;

class Protocol : public ::testing::Test {
 protected:
  // After anything, the next call works and no memory is left in use.
  void TearDown() override {
    EXPECT_TRUE(Same(Must(server_.client().Execute("add", {1, 2})).outputs[0],
                     MakeTensor(DType::kInt64, {}, {3})));
    EXPECT_TRUE(Eventually([&] { return server_.MemoryUsed() == 0; }));
  }

  absl::Status Send(const std::string& method, const std::string& bytes) {
    const grpc::Slice slice(bytes);
    const std::string path = "/tensord.v1.TensorService/" + method;
    grpc::ClientContext context;
    const grpc::Status status = grpc::internal::BlockingUnaryCall(
        channel_.get(), {path.c_str(), grpc::internal::RpcMethod::NORMAL_RPC}, &context,
        grpc::ByteBuffer(&slice, 1), &response_);
    return FromGrpc(status, context);
  }

  absl::Status Execute(const std::string& text) {
    return Send("Execute", FromText<v1::ExecuteRequest>(text).SerializeAsString());
  }
  absl::Status Identity(const std::string& tensor) {
    return Execute("op: 'identity' options { encoding: ENCODING_VALUES } inputs { tensor {" +
                   tensor + "} }");
  }
  absl::Status Run(const std::string& text) {
    return Send("Run", FromText<v1::RunRequest>(text).SerializeAsString());
  }

  Server server_{{"--max-message-size", "32MiB"}};
  std::shared_ptr<grpc::Channel> channel_ = server_.NewChannel();
  v1::ExecuteResponse response_;
};

#define EXPECT_INVALID(status, reason, ...) \
  EXPECT_TRUE(Failed(status, kInvalidArgument, Reason::reason, {__VA_ARGS__}))

TEST_F(Protocol, ValuesGoInAndComeOut) {
  for (const std::string tensor : {
           "dtype: DATA_TYPE_BOOL shape: 2 values { bools: [true, false] }",
           "dtype: DATA_TYPE_INT64 shape: [1, 2] values { ints: [-9223372036854775808, 5] }",
           "dtype: DATA_TYPE_UINT64 values { uints: 18446744073709551615 }",
           "dtype: DATA_TYPE_BFLOAT16 shape: 2 values { floats: [1.5, -inf] }",
           "dtype: DATA_TYPE_COMPLEX64 shape: 2 values { floats: [1, 2, 3, -4] }",
           "dtype: DATA_TYPE_FLOAT32 shape: [0, 3]",
       }) {
    ASSERT_EQ(Identity(tensor), absl::OkStatus());
    EXPECT_EQ(response_.outputs(0).DebugString(), FromText<v1::Tensor>(tensor).DebugString());
  }
  ASSERT_EQ(Identity("dtype: DATA_TYPE_UINT8 shape: 2 values { floats: [3, 255] }"),
            absl::OkStatus());
  EXPECT_THAT(response_.outputs(0).values().uints(), ElementsAre(3, 255));
}

TEST_F(Protocol, BadValues) {
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_INT8 shape: 2 values { ints: [1, 128] }"), kValue,
                 "value 1", "128", "int8");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_UINT64 values { ints: -1 }"), kValue, "-1", "uint64");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_INT32 values { floats: 1.5 }"), kValue, "1.5");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_INT64 values { floats: 9223372036854775808 }"), kValue,
                 "int64");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_INT32 values { floats: nan }"), kValue, "nan");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_INT8 shape: 3 values { ints: 1 }"), kMalformed,
                 "needs 3 values", "1 came");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_INT8 shape: 2 values { ints: 1 uints: 1 }"), kMalformed,
                 "more than one list");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_COMPLEX64 values { floats: 1 }"), kMalformed, "pairs");
}

TEST_F(Protocol, ByteCountsAreChecked) {
  for (const int size : {0, 4, 7, 12, 5000}) {
    EXPECT_INVALID(
        Identity("dtype: DATA_TYPE_FLOAT32 shape: 2 data: '" + std::string(size, 'x') + "'"),
        kMalformed, "needs 8 bytes", std::to_string(size) + " came");
  }
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_FLOAT32 shape: 1000000000000"), kMalformed, "0 came");
}

TEST_F(Protocol, ShapesAndDTypesAreChecked) {
  const std::string data = " data: '" + std::string(16, 'x') + "'";
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_FLOAT32 shape: [-1, 4]" + data), kShape, "[-1, 4]",
                 "negative");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_FLOAT32 shape: [-2, -2]" + data), kShape, "negative");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_FLOAT32 shape: [4294967296, 4294967296]"), kShape,
                 "too large");
  EXPECT_INVALID(Identity("dtype: DATA_TYPE_INT8 shape: [0, 4294967296, 4294967296]"), kShape,
                 "too large");
  EXPECT_INVALID(Identity(data), kDType, "dtype 0", "unspecified");
  EXPECT_INVALID(Identity("dtype: 999" + data), kDType, "dtype 999", "unknown");
  EXPECT_INVALID(Identity("dtype: -1" + data), kDType, "dtype -1");
}

TEST_F(Protocol, UnsetAndUnknownChoices) {
  const std::string one = " inputs { scalar { int_value: 1 } } ";
  EXPECT_INVALID(Execute(""), kUnknownOp, "unknown op \"\"");
  EXPECT_INVALID(Execute("op: 'sin' inputs {}"), kMalformed, "sin", "input \"x\"", "not optional");
  EXPECT_INVALID(Execute("op: 'sin' inputs { scalar {} }"), kMalformed, "no value");
  EXPECT_INVALID(Execute("op: 'cast' attributes { key: 'dtype' value {} }" + one), kMalformed,
                 "cast", "dtype");
  EXPECT_INVALID(Execute("op: 'cast' attributes { key: 'dtype' value { dtype: 77 } }" + one),
                 kDType, "77");
  EXPECT_INVALID(Execute("op: 'sin' options { encoding: 9 }" + one), kMalformed, "encoding 9");
  EXPECT_INVALID(Run(""), kMalformed, "neither a graph, a graph_id nor a model");
}

TEST_F(Protocol, WhatNeedsASessionIsRefusedAndNotIgnored) {
  const std::string sine = "op: 'sin' inputs { scalar { int_value: 1 } } ";
  for (const std::string& request :
       {std::string("op: 'sin' inputs { name: 'w' }"), sine + "options { store_as: 'w' }",
        sine + "options { release: 'w' }"}) {
    EXPECT_TRUE(Failed(Execute(request), kNotFound, Reason::kSessionNotFound, {"session"}));
  }
  EXPECT_INVALID(Execute(sine + "options { store_as: ['', ''] }"), kMalformed, "2 names for 1");
  EXPECT_EQ(Execute(sine + "options { store_as: '' }"), absl::OkStatus());
  for (const char* method : {"CloseSession", "Release"}) {
    EXPECT_TRUE(Failed(Send(method, ""), kNotFound, Reason::kSessionNotFound, {"tensord-session"}));
  }
}

TEST_F(Protocol, BrokenGraphs) {
  const auto run = [&](const std::string& graph) {
    return Run("graph { inputs: 'x' " + graph + " } inputs { scalar { int_value: 1 } }");
  };
  const auto node = [](const std::string& input, const std::string& output) {
    return "nodes { op: 'sin' inputs { name: '" + input + "' } outputs: '" + output + "' } ";
  };
  EXPECT_INVALID(run(node("y", "y") + "outputs: 'y'"), kMalformed, "node 0",
                 "its own output \"y\"");
  EXPECT_INVALID(run(node("z", "y") + node("y", "z") + "outputs: 'z'"), kMalformed, "node 0",
                 "\"z\" is neither");
  EXPECT_INVALID(run(node("x", "y") + node("x", "y") + "outputs: 'y'"), kMalformed, "node 1",
                 "already taken");
  EXPECT_INVALID(run(node("x", "") + "outputs: 'x'"), kMalformed, "node 0", "empty");
  EXPECT_INVALID(run(node("x", "y") + "outputs: 'w'"), kMalformed, "graph outputs", "\"w\"");
  EXPECT_INVALID(run(node("x", "y")), kMalformed, "no outputs");
  EXPECT_INVALID(run("inputs: 'x' outputs: 'x'"), kMalformed, "graph inputs", "already taken");
  EXPECT_INVALID(run("inputs: 'w' outputs: 'x'"), kMalformed, "2 inputs", "1 came");
  EXPECT_INVALID(run("nodes { op: 'sin' inputs { name: 'x' } }"), kMalformed, "node 0 (sin)",
                 "0 output names");
  EXPECT_INVALID(run("nodes { op: 'sine' }"), kUnknownOp, "node 0", "\"sine\"");
  EXPECT_INVALID(
      run("nodes { op: 'sin' inputs { tensor { dtype: DATA_TYPE_INT8 } } outputs: 'y' }"),
      kMalformed, "node 0", "needs 1 byte,");
}

TEST_F(Protocol, BytesThatAreNoMessage) {
  for (const std::string method :
       {"Execute", "Run", "Explain", "ListOps", "GetServerInfo", "OpenSession", "GetSession",
        "CloseSession", "Release", "Upload", "Download"}) {
    for (const size_t size : {3, 3000}) {
      EXPECT_INVALID(Send(method, std::string(size, '\xff')), kMalformed, "not a valid", method);
    }
  }
}

TEST_F(Protocol, AFloodOfEmptyNodesIsRefusedBeforeItIsParsed) {
  std::string nodes;
  for (int i = 0; i < 1 << 23; ++i) nodes += std::string("\x12\x00", 2);
  EXPECT_TRUE(Failed(Send("Run", "\x0a\x80\x80\x80\x08" + nodes), kResourceExhausted,
                     Reason::kLimit, {"too many nodes", "tensord.v1.Graph"}));
}

TEST_F(Protocol, PayloadsAtEveryOffset) {
  std::mt19937_64 random(1);
  for (const int64_t count : {3, 3000}) {
    const Tensor x = RandomBits(DType::kFloat64, {count}, random);
    const Tensor doubled = Must(server_.client().Execute("multiply", {x, 2})).outputs[0];
    for (size_t offset = 0; offset < 64; ++offset) {
      auto request = FromText<v1::ExecuteRequest>(
          "op: 'multiply' inputs { tensor { dtype: DATA_TYPE_FLOAT64 } } inputs { scalar { "
          "int_value: 2 } }");
      request.mutable_inputs(0)->mutable_tensor()->add_shape(count);
      request.mutable_inputs(0)->mutable_tensor()->set_data(x.bytes().data(), x.bytes().size());
      const std::string unknown_field =
          std::string{'\x7a', static_cast<char>(offset)} + std::string(offset, 'x');
      ASSERT_EQ(Send("Execute", unknown_field + request.SerializeAsString()), absl::OkStatus());
      const std::string& data = response_.outputs(0).data();
      EXPECT_TRUE(Same(Must(Tensor::FromBytes(x.type(), std::as_bytes(std::span(data)))), doubled));
    }
  }
}

TEST_F(Protocol, TheReplyLimitCountsValuesAtTheirSizeOnTheWire) {
  const std::string tile =
      "op: 'tile' inputs { tensor { dtype: DATA_TYPE_INT8 values { ints: -1 } } } "
      "attributes { key: 'repetitions' value { int_value: 4000000 } } ";
  EXPECT_EQ(Execute(tile), absl::OkStatus());
  EXPECT_TRUE(Failed(Execute(tile + "options { encoding: ENCODING_VALUES }"), kResourceExhausted,
                     Reason::kLimit, {"max-message-size"}));
}

TEST_F(Protocol, CompressedRequestsAreRefused) {
  grpc::ClientContext context;
  context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
  v1::ExecuteRequest request;
  request.set_op(std::string(100'000, 'a'));
  const grpc::Status status =
      v1::TensorService::NewStub(channel_)->Execute(&context, request, &response_);
  EXPECT_EQ(status.error_code(), grpc::StatusCode::UNIMPLEMENTED);
  EXPECT_THAT(status.error_message(), ::testing::HasSubstr("gzip"));
}

}  // namespace
}  // namespace tensord::testing
