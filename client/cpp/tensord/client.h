// The C++ client of tensord.
//
//   const tensord::Client client("127.0.0.1:50051");
//   const auto result = client.Execute("multiply", {tensord::Tensor::Of<float>({1, 2, 3}), 0.5});
//   if (result.ok()) use(result->outputs[0].values<float>());
//
// A failed call gives an absl::Status, of which tensord::ReasonOf tells the cause.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/attribute.h"
#include "kernels/core/reason.h"
#include "kernels/core/scalar.h"
#include "kernels/core/tensor.h"
#include "tensord/v1/tensor_service.pb.h"

namespace grpc {
class Channel;
}

namespace tensord {

// A tensor, or a plain number, which takes its dtype from the tensors beside it. For Explain, a
// TensorType serves as well as a tensor.
using Operand = std::variant<Tensor, Scalar, TensorType>;

struct CallOptions {
  // "cpu", "cuda" or "cuda:N". Empty for the server's default.
  std::string device;
  // Past it the call fails with DEADLINE_EXCEEDED, and the server stops working on it.
  std::optional<std::chrono::milliseconds> timeout;
};

struct Result {
  std::vector<Tensor> outputs;
  v1::RunStats stats;
  // From Run: a short name for the graph, for RunById.
  std::string graph_id;
};

// Thread-safe, and cheap to copy: copies share one connection. Every call blocks until it ends.
class Client {
 public:
  // "HOST:PORT" or "unix:PATH". Connects at the first call.
  explicit Client(const std::string& address = DefaultAddress());
  // For a channel with settings of your own. Raise its limit on received messages from 4 MiB.
  explicit Client(std::shared_ptr<grpc::Channel> channel);

  // TENSORD_SERVER if it is set, else 127.0.0.1:50051.
  static std::string DefaultAddress();

  // Runs one op.
  absl::StatusOr<Result> Execute(std::string_view op, const std::vector<Operand>& inputs,
                                 const Attributes& attributes = {},
                                 const CallOptions& options = {}) const;

  // Runs a graph, with one operand per graph input.
  absl::StatusOr<Result> Run(const v1::Graph& graph, const std::vector<Operand>& inputs,
                             const CallOptions& options = {}) const;

  // The same without sending the graph. After Reason::kGraphNotFound, call Run again.
  absl::StatusOr<Result> RunById(std::string_view graph_id, const std::vector<Operand>& inputs,
                                 const CallOptions& options = {}) const;

  // What Run would do and return. Sends no tensor's content.
  absl::StatusOr<v1::ExplainResponse> Explain(const v1::Graph& graph,
                                              const std::vector<Operand>& inputs,
                                              const CallOptions& options = {}) const;

  absl::StatusOr<v1::ListOpsResponse> ListOps(const CallOptions& options = {}) const;
  absl::StatusOr<v1::GetServerInfoResponse> GetServerInfo(const CallOptions& options = {}) const;

  // OK if the server is serving.
  absl::Status CheckHealth(const CallOptions& options = {}) const;

 private:
  std::shared_ptr<grpc::Channel> channel_;
};

// Reads a graph in protobuf's JSON or text format.
absl::StatusOr<v1::Graph> ParseGraph(std::string_view text);

}  // namespace tensord
