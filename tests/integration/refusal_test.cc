// Well-formed requests that cannot be served, and what the caller is told.
#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum DType;
using enum absl::StatusCode;

Tensor Zeros(const Shape& shape, DType dtype = kFloat32) {
  const TensorType type{dtype, shape};
  return Must(Tensor::FromBytes(type, std::vector<std::byte>(type.bytes())));
}

class Refusal : public ::testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(Execute("add", {1, 2}), absl::OkStatus());
    EXPECT_TRUE(Eventually([&] { return server_.MemoryUsed() == 0; }));
  }

  absl::Status Execute(const std::string& op, const std::vector<Operand>& operands,
                       const Attributes& attributes = {}, const CallOptions& options = {}) {
    return server_.client().Execute(op, operands, attributes, options).status();
  }

  // The op is refused eagerly, in a graph and by Explain, and named each time.
  void ExpectInvalid(const std::string& op, const std::vector<Operand>& operands,
                     const Attributes& attributes, Reason reason, Strings parts) {
    parts.push_back(op);
    EXPECT_TRUE(Failed(Execute(op, operands, attributes), kInvalidArgument, reason, parts));
    Program program;
    std::vector<Program::Use> uses;
    for (const Operand& operand : operands) uses.emplace_back(program.Input(operand));
    program.Add(op, uses, attributes);
    parts.emplace_back("node 0");
    for (const absl::Status& status :
         {server_.client().Run(program.ToGraph(), operands).status(),
          server_.client().Explain(program.ToGraph(), operands).status()}) {
      EXPECT_TRUE(Failed(status, kInvalidArgument, reason, parts));
    }
  }

  Server server_;
};

TEST_F(Refusal, Signatures) {
  const Tensor x = Zeros({2});
  ExpectInvalid("sine", {x}, {}, Reason::kUnknownOp, {"similar: ", "sin, sinh"});
  ExpectInvalid("add", {x}, {}, Reason::kMalformed, {"2 operands", "1 came"});
  ExpectInvalid("sin", {x}, {{"axis", 0}}, Reason::kMalformed, {"no attribute \"axis\""});
  ExpectInvalid("reshape", {x}, {}, Reason::kMalformed, {"needs the attribute \"shape\""});
  ExpectInvalid("reshape", {x}, {{"shape", 2.0}}, Reason::kMalformed,
                {"list of integers", "a float"});
}

TEST_F(Refusal, Reshape) {
  const Tensor x = Zeros({3, 4});
  EXPECT_EQ(Execute("reshape", {x}, {{"shape", {5, 3}}}).message(),
            "reshape: cannot make shape [5, 3] (15 elements) from [3, 4] (12 elements)");
  ExpectInvalid("reshape", {x}, {{"shape", {5, -1}}}, Reason::kShape, {"[5, -1]", "12 elements"});
  ExpectInvalid("reshape", {x}, {{"shape", {-1, -1}}}, Reason::kShape, {"one -1"});
  ExpectInvalid("reshape", {x}, {{"shape", {-2, -6}}}, Reason::kShape, {"negative"});
  ExpectInvalid("reshape", {x}, {{"shape", {0, 4}}}, Reason::kShape, {"0 elements"});
  ExpectInvalid("reshape", {Zeros({0})}, {{"shape", {0, -1}}}, Reason::kShape, {"beside a 0"});
  ExpectInvalid("reshape", {Zeros({})}, {{"shape", Ints(33, 1)}}, Reason::kShape, {"32", "33"});
  // 2^64 + 12 elements.
  ExpectInvalid("reshape", {x}, {{"shape", {4, (int64_t{1} << 62) + 3}}}, Reason::kShape,
                {"too large"});
}

TEST_F(Refusal, Squeeze) {
  const Tensor x = Zeros({1, 2});
  ExpectInvalid("squeeze", {x}, {{"axis", 1}}, Reason::kShape, {"axis 1", "extent 2"});
  ExpectInvalid("squeeze", {x}, {{"axis", {0, -2}}}, Reason::kValue, {"repeated"});
  for (const int64_t axis : {int64_t{2}, int64_t{-3}, std::numeric_limits<int64_t>::min()}) {
    ExpectInvalid("squeeze", {x}, {{"axis", axis}}, Reason::kIndex, {"out of range", "rank 2"});
  }
}

TEST_F(Refusal, CountsThatOverflowOnlyInTheResult) {
  const int64_t huge = int64_t{1} << 40;
  ExpectInvalid("tile", {Zeros({2})}, {{"repetitions", -1}}, Reason::kShape, {"negative"});
  ExpectInvalid("tile", {Zeros({2})}, {{"repetitions", {huge, huge}}}, Reason::kShape,
                {"too large"});
  ExpectInvalid("tile", {Zeros({0, huge})}, {{"repetitions", huge}}, Reason::kShape, {"too large"});
  ExpectInvalid("add", {Zeros({0, huge, 1}), Zeros({0, 1, huge})}, {}, Reason::kShape,
                {"too large"});
}

TEST_F(Refusal, Arithmetic) {
  ExpectInvalid("add", {Zeros({2, 3}), Zeros({4})}, {}, Reason::kShape, {"[2, 3]", "[4]"});
  ExpectInvalid("subtract", {Zeros({2}, kBool), true}, {}, Reason::kDType, {"bool"});
  ExpectInvalid("add", {Zeros({2}, kUint8), -1}, {}, Reason::kValue, {"-1", "uint8"});
  ExpectInvalid("add", {Zeros({0}, kInt8), 128}, {}, Reason::kValue, {"128", "int8"});
  ExpectInvalid("add", {Zeros({2}, kInt64), uint64_t{1} << 63}, {}, Reason::kValue, {"int64"});
}

TEST_F(Refusal, AReplyThatWouldBeTooLarge) {
  EXPECT_TRUE(Failed(Execute("add", {Zeros({32768, 1}), Zeros({1, 16384})}), kResourceExhausted,
                     Reason::kLimit,
                     {"add", "float32[32768, 16384]", "max-message-size", "store_as"}));
  Program repeats;
  const Program::Name x = repeats.Input(Zeros({1 << 20}));
  for (int i = 0; i < 1000; ++i) repeats.Output(x);
  EXPECT_EQ(ReasonOf(server_.client().Run(repeats.ToGraph(), repeats.inputs()).status()),
            Reason::kLimit);
}

TEST_F(Refusal, ARequestThatIsTooLarge) {
  const Server small({"--max-message-size", "1MiB"});
  EXPECT_TRUE(Failed(small.client().Execute("sin", {Zeros({300'000})}).status(), kResourceExhausted,
                     Reason::kLimit, {"max-message-size is 1048576"}));
  EXPECT_EQ(small.client().Execute("sin", {Zeros({3'000'000})}).status().code(),
            kResourceExhausted);
  EXPECT_TRUE(small.client().Execute("sin", {Zeros({200'000})}).ok());
}

TEST_F(Refusal, WorkThatWouldPassTheMemoryLimit) {
  const Server small({"--memory-limit", "8MiB"});
  EXPECT_TRUE(Failed(small.client().Execute("add", {Zeros({2048, 1}), Zeros({1024})}).status(),
                     kResourceExhausted, Reason::kOutOfMemory, {"memory-limit", "8 MiB", "cpu"}));
  // The request counts beside its copy. The result then takes the copy's place.
  EXPECT_EQ(ReasonOf(small.client().Execute("sin", {Zeros({1024, 1024})}).status()),
            Reason::kOutOfMemory);
  EXPECT_TRUE(small.client().Execute("sin", {Zeros({1023, 1024})}).ok());
}

TEST_F(Refusal, AGraphWithTooManyNodes) {
  const Tensor x = Zeros({1});
  for (const int length : {100'001, 300'000}) {
    EXPECT_TRUE(Failed(server_.client().Run(Chain(x, "sin", length).ToGraph(), {x}).status(),
                       kResourceExhausted, Reason::kLimit,
                       {std::to_string(length) + " nodes", "100000"}));
  }
}

TEST_F(Refusal, AGraphWithTooManyInputsOrOutputs) {
  Program wide;
  Program repeats;
  const Program::Name x = repeats.Input(1);
  for (int i = 0; i <= 100'000; ++i) {
    wide.Input(1);
    repeats.Output(x);
  }
  EXPECT_TRUE(Failed(server_.client().Run(wide.ToGraph(), wide.inputs()).status(),
                     kResourceExhausted, Reason::kLimit, {"100001 inputs"}));
  EXPECT_TRUE(Failed(server_.client().Explain(repeats.ToGraph(), {1}).status(), kResourceExhausted,
                     Reason::kLimit, {"100001 outputs"}));
}

TEST_F(Refusal, CallersTextIsCutShortAndEscaped) {
  std::string accents;
  for (int i = 0; i < 10'000; ++i) accents += "é";
  for (const std::string& name : {std::string(20'000, 'x'), accents, std::string(20'000, '\1')}) {
    EXPECT_TRUE(
        Failed(Execute(name, {1}), kInvalidArgument, Reason::kUnknownOp, {"...\"", "ListOps"}));
    EXPECT_TRUE(
        Failed(Execute("sin", {1}, {{name, 1}}), kInvalidArgument, Reason::kMalformed, {"...\""}));
    EXPECT_TRUE(
        Failed(Execute("sin", {1}, {}, {name}), kNotFound, Reason::kDeviceNotFound, {"cpu"}));
  }
  EXPECT_TRUE(
      Failed(Execute("a\r\nb{}", {1}), kInvalidArgument, Reason::kUnknownOp, {R"("a\r\nb{}")"}));
}

TEST_F(Refusal, DevicesThatAreNotThere) {
  for (const std::string device : {"cuda", "cuda:0"}) {
    const absl::Status status = Execute("sin", {1}, {}, {device});
    EXPECT_TRUE(
        Failed(status, kNotFound, Reason::kDeviceNotFound, {device, "this server has: cpu"}));
    // The cause depends on the machine: no toolkit, no driver, or no visible GPU.
    const std::string message(status.message());
    EXPECT_TRUE(message.find("toolkit") != std::string::npos ||
                message.find("driver") != std::string::npos);
  }
  EXPECT_TRUE(Failed(Execute("sin", {1}, {}, {"ascend"}), kNotFound, Reason::kDeviceNotFound,
                     {"\"ascend\"", "cpu, cuda and cuda:N only", "this server has: cpu"}));
}

}  // namespace
}  // namespace tensord::testing
