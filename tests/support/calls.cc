#include "tests/support/calls.h"

#include <gtest/gtest.h>

#include "proto/codec.h"

namespace tensord::testing {

std::unique_ptr<v1::TensorService::Stub> NewStub(const Server& server) {
  return v1::TensorService::NewStub(server.NewChannel());
}

absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto name = trailers.find("tensord-reason");
  v1::ErrorReason reason = v1::ERROR_REASON_UNSPECIFIED;
  if (name != trailers.end()) {
    EXPECT_TRUE(
        v1::ErrorReason_Parse(std::string(name->second.begin(), name->second.end()), &reason));
  }
  absl::Status result(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  MakeError(static_cast<Reason>(reason), "").ForEachPayload([&](auto key, const auto& value) {
    result.SetPayload(key, value);
  });
  return result;
}

std::unique_ptr<RawExecute> CallThatSendsNothing(grpc::Channel& channel,
                                                 grpc::ClientContext& context) {
  using Factory =
      grpc::internal::ClientReaderWriterFactory<v1::ExecuteRequest, v1::ExecuteResponse>;
  return std::unique_ptr<RawExecute>(Factory::Create(
      &channel, {"/tensord.v1.TensorService/Execute", grpc::internal::RpcMethod::BIDI_STREAMING},
      &context));
}

Tensor Filled(size_t bytes, float value) {
  return Tensor::Of(std::vector<float>(bytes / 4, value));
}

Program EndlessProgram() {
  Program program;
  const Program::Name x = program.Input(Tensor::Of<Complex128>({{0.5, 0.25}}));
  Program::Name last =
      program.Add("tile", {x}, {{"repetitions", int64_t{kEndlessBytes / sizeof(Complex128)}}});
  for (int i = 0; i < 10'000; ++i) last = program.Add("cos", {last});
  return program;
}

EndlessCall::EndlessCall(const Server& server, const std::string& token) {
  static const v1::RunRequest kRequest = [] {
    v1::RunRequest request;
    const Program program = EndlessProgram();
    *request.mutable_graph() = program.ToGraph();
    *request.add_inputs()->mutable_tensor() = EncodeAsValues(std::get<Tensor>(program.inputs()[0]));
    return request;
  }();
  if (!token.empty()) context_.AddMetadata("authorization", "Bearer " + token);
  status_ = std::async(std::launch::async, [this, stub = NewStub(server)] {
    v1::RunResponse response;
    return stub->Run(&context_, kRequest, &response);
  });
}

}  // namespace tensord::testing
