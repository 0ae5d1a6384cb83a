// The floor for calls and streams: one thread on one completion queue, which only moves bytes.
//
//   Execute, Stream   Send each request straight back.
//   Upload            Drops each chunk.
//   Download          Sends as many bytes as the request's text says, in chunks.
#include <cstdio>
#include <memory>
#include <string>

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "proto/metadata.h"
#include "tensord/v1/tensor_service.grpc.pb.h"

namespace {

using tensord::v1::TensorService;
using RawService = TensorService::WithRawMethod_Execute<
    TensorService::WithRawMethod_Stream<TensorService::WithRawMethod_Upload<
        TensorService::WithRawMethod_Download<TensorService::Service>>>>;

// Is its own tag, and has one operation under way at a time.
struct Call {
  Call(RawService& service, grpc::ServerCompletionQueue* queue) : service(service), queue(queue) {}
  virtual ~Call() = default;
  // Starts the next operation, unless this call has finished.
  virtual void Proceed(bool ok) = 0;

  RawService& service;
  grpc::ServerCompletionQueue* queue;
  grpc::ServerContext context;
  grpc::ByteBuffer bytes;
  size_t steps = 0;
  bool finished = false;
};

struct Execute final : Call {
  Execute(RawService& service, grpc::ServerCompletionQueue* queue) : Call(service, queue) {
    service.RequestExecute(&context, &bytes, &writer, queue, queue, this);
  }
  void Proceed(bool /*ok*/) override {
    finished = true;
    writer.Finish(bytes, grpc::Status::OK, this);
    new Execute(service, queue);
  }
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer{&context};
};

struct Stream final : Call {
  Stream(RawService& service, grpc::ServerCompletionQueue* queue) : Call(service, queue) {
    service.RequestStream(&context, &stream, queue, queue, this);
  }
  void Proceed(bool ok) override {
    if (steps == 0) new Stream(service, queue);
    finished = !ok;
    if (finished) return stream.Finish(grpc::Status::OK, this);
    steps++ % 2 == 0 ? stream.Read(&bytes, this) : stream.Write(bytes, this);
  }
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream{&context};
};

struct Upload final : Call {
  Upload(RawService& service, grpc::ServerCompletionQueue* queue) : Call(service, queue) {
    service.RequestUpload(&context, &reader, queue, queue, this);
  }
  void Proceed(bool ok) override {
    if (steps++ == 0) new Upload(service, queue);
    finished = !ok;
    const grpc::Slice nothing;
    finished ? reader.Finish({&nothing, 1}, grpc::Status::OK, this) : reader.Read(&bytes, this);
  }
  grpc::ServerAsyncReader<grpc::ByteBuffer, grpc::ByteBuffer> reader{&context};
};

struct Download final : Call {
  Download(RawService& service, grpc::ServerCompletionQueue* queue) : Call(service, queue) {
    service.RequestDownload(&context, &bytes, &writer, queue, queue, this);
  }
  void Proceed(bool ok) override {
    static std::string source;
    if (grpc::Slice text; steps == 0 && bytes.DumpToSingleSlice(&text).ok()) {
      source.resize(std::stoull(std::string(text.begin(), text.end())), 'x');
      new Download(service, queue);
    }
    const size_t offset = steps++ * tensord::kChunkBytes;
    finished = !ok || offset + tensord::kChunkBytes > source.size();
    if (finished) return writer.Finish(grpc::Status::OK, this);
    const grpc::Slice chunk(&source[offset], tensord::kChunkBytes, grpc::Slice::STATIC_SLICE);
    writer.Write({&chunk, 1}, this);
  }
  grpc::ServerAsyncWriter<grpc::ByteBuffer> writer{&context};
};

}  // namespace

int main() {
  RawService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1).RegisterService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  std::printf("listening on 127.0.0.1:%d\n", port);
  std::fflush(stdout);

  new Execute(service, queue.get());
  new Stream(service, queue.get());
  new Upload(service, queue.get());
  new Download(service, queue.get());
  void* tag = nullptr;
  bool ok = false;
  while (queue->Next(&tag, &ok)) {
    auto* call = static_cast<Call*>(tag);
    call->finished ? delete call : call->Proceed(ok);
  }
}
