// Repeats one call, and prints its seconds a line each: there and back, then the server's compute.
//
//   bench_probe ADDRESS DEVICE REPEAT PAUSE_MS WORK RESULT.npy INPUT.npy...
//
// WORK is an op, a graph in text format, "pipeline" for the time per sin of many on a stream,
// "upload" or "download". With "bare-" before "call" or one of those three, it moves the input's
// bytes and does no more, for bench_echo; so does a method's path, for any server. With "16x"
// before it, so many clients call at once, and the second number is the time since they began.
// With "resident " before an op or a graph, its inputs and its result stay on the server, and a
// graph is called by its id. With "pipelined " before that, the time is per call of a hundred on a
// stream. With "cold " before any, each call follows a pass over 64 MiB, as a large kernel's does.
#include <chrono>
#include <cstdio>
#include <functional>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include <absl/strings/strip.h>
#include <grpcpp/create_channel.h>

#include "client/cpp/connection.h"
#include "kernels/formats/npy.h"
#include "proto/metadata.h"
#include "tensord/client.h"

namespace tensord {
namespace {

constexpr int kPipelined = 5000;
constexpr int kPipelinedResident = 100;

using Outcome = absl::StatusOr<Result>;

grpc::ByteBuffer Lend(std::span<const std::byte> bytes) {
  const grpc::Slice slice(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

size_t ReadAll(detail::ByteStream& stream) {
  size_t size = 0;
  for (grpc::ByteBuffer message; stream.Read(message);) size += message.Length();
  return size;
}

Outcome Bare(const std::string& work, const detail::Connection& connection,
             std::span<const std::byte> bytes) {
  const auto expect = [](size_t came, size_t sent) {
    return came == sent ? Outcome(Result{}) : absl::DataLossError("bytes were lost");
  };
  if (work == "bare-call") {
    ASSIGN_OR_RETURN(const grpc::ByteBuffer reply,
                     connection.Call(TENSORD_METHOD("Execute"), Lend(bytes), {}));
    return expect(reply.Length(), bytes.size());
  }
  if (work.starts_with('/')) {
    RETURN_IF_ERROR(connection.Call(work.c_str(), Lend(bytes), {}).status());
    return Result{};
  }
  const bool up = work == "bare-upload";
  const bool down = work == "bare-download";
  ASSIGN_OR_RETURN(const auto stream, connection.Open(up     ? TENSORD_METHOD("Upload")
                                                      : down ? TENSORD_METHOD("Download")
                                                             : TENSORD_METHOD("Stream"),
                                                      {}));
  auto reading = std::async(up || down ? std::launch::deferred : std::launch::async, ReadAll,
                            std::ref(*stream));
  const std::string size = std::to_string(bytes.size());
  if (down) stream->Write(Lend(std::as_bytes(std::span(size))));
  for (size_t at = 0; up && at < bytes.size(); at += kChunkBytes) {
    stream->Write(Lend(bytes.subspan(at, kChunkBytes)));
  }
  for (int i = 0; !up && !down && i < kPipelined; ++i) stream->Write(Lend(bytes));
  stream->EndWrites();
  const size_t came = reading.get();
  RETURN_IF_ERROR(stream->Finish());
  return expect(came, up ? 0 : down ? bytes.size() : kPipelined * bytes.size());
}

Outcome Pipelined(Pipeline pipeline, int calls,
                  const std::function<Pipeline::Reply(Pipeline&)>& send) {
  std::vector<Pipeline::Reply> replies(calls);
  for (Pipeline::Reply& reply : replies) reply = send(pipeline);
  replies.back().wait();
  Outcome last;
  for (Pipeline::Reply& reply : replies) RETURN_IF_ERROR((last = reply.get()).status());
  return last;
}

Outcome Downloaded(const Session& session) {
  ASSIGN_OR_RETURN(Tensor tensor, session.Download({"x"}));
  return Result{{std::move(tensor)}};
}

absl::StatusOr<Tensor> ReadInput(const std::string& path) {
  ASSIGN_OR_RETURN(const BufferPtr file, MapFile(path));
  absl::StatusOr<Tensor> mapped = ParseNpy(file);
  if (!mapped.ok()) mapped = ParseNpy(file, DType::kBFloat16);
  RETURN_IF_ERROR(mapped.status());
  return Tensor::FromBytes(mapped->type(), mapped->bytes());
}

void FillTheCaches() {
  const size_t cores = std::thread::hardware_concurrency();
  static std::vector parts(cores, std::vector<uint64_t>((8 << 20) / cores));
  std::vector<std::jthread> threads;
  threads.reserve(cores);
  for (std::vector<uint64_t>& part : parts) {
    threads.emplace_back([&part] {
      for (uint64_t& word : part) ++word;
    });
  }
}

// Waits at `crowd`, if there is one, once it has connected.
absl::Status Probe(const std::vector<std::string>& arguments, std::latch* crowd) {
  absl::string_view rest = arguments[4];
  const bool cold = absl::ConsumePrefix(&rest, "cold ");
  const bool pipelined = absl::ConsumePrefix(&rest, "pipelined ");
  const bool resident = absl::ConsumePrefix(&rest, "resident ");
  const std::string work(rest);
  std::vector<Operand> inputs;
  for (size_t i = 6; i < arguments.size(); ++i) {
    ASSIGN_OR_RETURN(Tensor input, ReadInput(arguments[i]));
    inputs.emplace_back(std::move(input));
  }
  const Tensor first = std::get<Tensor>(inputs[0]);
  grpc::ChannelArguments settings;
  settings.SetMaxReceiveMessageSize(-1);
  settings.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto channel =
      grpc::CreateCustomChannel(arguments[0], grpc::InsecureChannelCredentials(), settings);
  channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::seconds(10));
  const int pause_ms = std::stoi(arguments[3]);
  const Client client(channel);
  const detail::Connection connection(channel, "");
  const CallOptions options{.device = arguments[1]};
  const absl::StatusOr<v1::Graph> graph = ParseGraph(work);
  std::optional<Session> session;
  if (resident || work == "upload" || work == "download") {
    ASSIGN_OR_RETURN(session, client.OpenSession());
    for (Operand& input : inputs) {
      ASSIGN_OR_RETURN(
          input, session->Upload(std::get<Tensor>(input), resident ? kTemporary : "x", options));
    }
  }
  const CallOptions replacing{.store_as = {"x"}, .release = {"x"}};
  std::string graph_id;
  const int calls = work.ends_with("pipeline") ? kPipelined : pipelined ? kPipelinedResident : 1;
  if (pipelined && graph.ok()) {
    ASSIGN_OR_RETURN(const Result first_run, session->Run(*graph, inputs, replacing));
    graph_id = first_run.graph_id;
  }
  const auto send = [&](Pipeline& pipeline) {
    if (!resident) return pipeline.Execute("sin", inputs, {}, options);
    return graph.ok() ? pipeline.RunById(graph_id, inputs, replacing)
                      : pipeline.Execute(work, inputs, {}, replacing);
  };
  const auto call = [&]() -> Outcome {
    if (work.starts_with("bare-") || work.starts_with('/'))
      return Bare(work, connection, first.bytes());
    if (work == "pipeline") return Pipelined(client.OpenPipeline(), calls, send);
    if (pipelined) return Pipelined(session->OpenPipeline(), calls, send);
    if (work == "download") return Downloaded(*session);
    if (work == "upload") {
      RETURN_IF_ERROR(session->Upload(first, "x", options).status());
      return Result{};
    }
    if (resident && !graph.ok()) return session->Execute(work, inputs, {}, replacing);
    if (resident) {
      ASSIGN_OR_RETURN(Result result, graph_id.empty()
                                          ? session->Run(*graph, inputs, replacing)
                                          : session->RunById(graph_id, inputs, replacing));
      graph_id = result.graph_id;
      return result;
    }
    return graph.ok() ? client.Run(*graph, inputs, options)
                      : client.Execute(work, inputs, {}, options);
  };

  if (pause_ms > 0) RETURN_IF_ERROR(call().status());  // So that only the pause makes a call cold.
  if (crowd != nullptr) crowd->arrive_and_wait();
  static const auto kBegan = std::chrono::steady_clock::now();
  for (int left = std::stoi(arguments[2]); left-- > 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
    if (cold) FillTheCaches();
    const auto start = std::chrono::steady_clock::now();
    ASSIGN_OR_RETURN(Result result, call());
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const auto& computed = result.stats.computed();
    std::printf("%.9f %.9f\n", elapsed.count() / calls,
                crowd != nullptr
                    ? (start - kBegan + elapsed) / std::chrono::seconds(1)
                    : static_cast<double>(computed.seconds()) + computed.nanos() * 1e-9);
    if (left > 0 || crowd != nullptr) continue;
    if (resident || work == "upload") {
      ASSIGN_OR_RETURN(result, Downloaded(*session));
    }
    if (!result.outputs.empty()) return WriteNpy(arguments[5], result.outputs[0]);
  }
  return absl::OkStatus();
}

absl::Status ProbeAll(std::vector<std::string> arguments) {
  if (arguments.size() < 7) return absl::InvalidArgumentError("too few arguments; see probe.cc");
  std::string& work = arguments[4];
  if (std::isdigit(work[0]) == 0) return Probe(arguments, nullptr);
  std::vector<std::future<absl::Status>> clients(std::stoi(work));
  work.erase(0, work.find('x') + 1);
  std::latch crowd(std::ssize(clients));
  for (auto& client : clients) client = std::async(std::launch::async, Probe, arguments, &crowd);
  absl::Status status;
  for (auto& client : clients) status.Update(client.get());
  return status;
}

}  // namespace
}  // namespace tensord

int main(int argc, char** argv) try {
  const absl::Status status = tensord::ProbeAll({argv + 1, argv + argc});
  if (!status.ok()) std::fprintf(stderr, "bench_probe: %s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_probe: %s\n", error.what());
  return 1;
}
