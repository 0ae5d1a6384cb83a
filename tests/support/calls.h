// Calls that a test makes through generated stubs, at gRPC's default settings.
#pragma once

#include <future>
#include <memory>
#include <string>

#include <google/protobuf/text_format.h>
#include <grpcpp/channel.h>

#include "tensord/v1/tensor_service.grpc.pb.h"
#include "tests/support/program.h"
#include "tests/support/server.h"

namespace tensord::testing {

template <class Message>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

// With a connection of its own.
std::unique_ptr<v1::TensorService::Stub> NewStub(const Server& server);

struct InSession : grpc::ClientContext {
  explicit InSession(const std::string& id) { AddMetadata("tensord-session", id); }
};

// With the code that came, and not the one that the reason implies.
absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context);

using RawExecute = grpc::ClientReaderWriter<v1::ExecuteRequest, v1::ExecuteResponse>;

// An Execute whose request has not been sent.
std::unique_ptr<RawExecute> CallThatSendsNothing(grpc::Channel& channel,
                                                 grpc::ClientContext& context);

// float32, each element `value`.
Tensor Filled(size_t bytes, float value = 1);

inline constexpr size_t kEndlessBytes = 64 << 20;

// A small request for many minutes of work on kEndlessBytes.
Program EndlessProgram();

// Runs that, until this is destroyed.
class EndlessCall {
 public:
  explicit EndlessCall(const Server& server, const std::string& token = "");
  ~EndlessCall() { context_.TryCancel(); }

  absl::Status Wait() { return FromGrpc(status_.get(), context_); }

 private:
  grpc::ClientContext context_;
  std::future<grpc::Status> status_;
};

}  // namespace tensord::testing
