// Repeats one call, and prints its seconds a line each: there and back, then the server's compute.
//
//   bench_probe ADDRESS DEVICE REPEAT PAUSE_MS WORK RESULT.npy INPUT.npy...
//
// WORK is an op, a graph in text format, or "echo" for a bare gRPC call with the input's bytes.
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/rpc_method.h>

#include "client/cli/npy.h"
#include "kernels/core/errors.h"
#include "tensord/client.h"

namespace tensord {
namespace {

absl::StatusOr<Result> Echo(grpc::Channel& channel, const Tensor& tensor) {
  const grpc::Slice slice(tensor.bytes().data(), tensor.bytes().size(), grpc::Slice::STATIC_SLICE);
  grpc::ClientContext context;
  grpc::ByteBuffer reply;
  const grpc::Status status = grpc::internal::BlockingUnaryCall(
      &channel, {"/tensord.v1.TensorService/Execute", grpc::internal::RpcMethod::NORMAL_RPC},
      &context, grpc::ByteBuffer(&slice, 1), &reply);
  if (reply.Length() != slice.size()) return absl::UnknownError("echo: " + status.error_message());
  return Result{};
}

absl::Status Probe(const std::vector<std::string>& arguments) {
  if (arguments.size() < 7) return absl::InvalidArgumentError("too few arguments; see probe.cc");
  const std::string& work = arguments[4];
  std::vector<Operand> inputs;
  for (size_t i = 6; i < arguments.size(); ++i) {
    ASSIGN_OR_RETURN(Tensor input, ReadNpy(arguments[i]));
    inputs.emplace_back(std::move(input));
  }
  grpc::ChannelArguments settings;
  settings.SetMaxReceiveMessageSize(-1);
  const auto channel =
      grpc::CreateCustomChannel(arguments[0], grpc::InsecureChannelCredentials(), settings);
  channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::seconds(10));
  const Client client(channel);
  const CallOptions options{.device = arguments[1]};
  const absl::StatusOr<v1::Graph> graph = ParseGraph(work);
  const auto call = [&] {
    if (work == "echo") return Echo(*channel, std::get<Tensor>(inputs[0]));
    return graph.ok() ? client.Run(*graph, inputs, options)
                      : client.Execute(work, inputs, {}, options);
  };

  for (int left = std::stoi(arguments[2]); left-- > 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(arguments[3])));
    const auto start = std::chrono::steady_clock::now();
    ASSIGN_OR_RETURN(const Result result, call());
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const auto& computed = result.stats.computed();
    std::printf("%.9f %.9f\n", elapsed.count(),
                static_cast<double>(computed.seconds()) + computed.nanos() * 1e-9);
    if (left == 0 && !result.outputs.empty()) return WriteNpy(arguments[5], result.outputs[0]);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensord

int main(int argc, char** argv) try {
  const absl::Status status = tensord::Probe({argv + 1, argv + argc});
  if (!status.ok()) std::fprintf(stderr, "bench_probe: %s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_probe: %s\n", error.what());
  return 1;
}
