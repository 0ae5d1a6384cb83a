// The floor for calls: one thread on one completion queue sends each request's bytes straight back.
#include <cstdio>
#include <memory>

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "tensord/v1/tensor_service.grpc.pb.h"

namespace {

using tensord::v1::TensorService;

struct Call {
  grpc::ServerContext context;
  grpc::ByteBuffer bytes;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer{&context};
  bool answered = false;
};

}  // namespace

int main() {
  TensorService::WithRawMethod_Execute<TensorService::Service> service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1).RegisterService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  std::printf("listening on 127.0.0.1:%d\n", port);
  std::fflush(stdout);

  const auto accept = [&] {
    auto* call = new Call;
    service.RequestExecute(&call->context, &call->bytes, &call->writer, queue.get(), queue.get(),
                           call);
  };
  accept();
  void* tag = nullptr;
  bool ok = false;
  while (queue->Next(&tag, &ok)) {
    auto* call = static_cast<Call*>(tag);
    if (call->answered) {
      delete call;
      continue;
    }
    call->answered = true;
    call->writer.Finish(call->bytes, grpc::Status::OK, call);
    accept();
  }
}
