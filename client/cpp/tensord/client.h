// The C++ client of tensord.
//
//   const tensord::Client client("127.0.0.1:50051");
//   const auto result = client.Execute("multiply", {tensord::Tensor::Of<float>({1, 2, 3}), 0.5});
//   if (result.ok()) use(result->outputs[0].values<float>());
//
// A failed call gives an absl::Status, of which tensord::ReasonOf tells the cause.
#pragma once

#include <chrono>
#include <concepts>
#include <functional>
#include <future>
#include <map>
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

namespace detail {
class Connection;
class Lease;
}  // namespace detail

class Pipeline;
class Session;

// A tensor that lives on the server, in a session. One that the library has named is released when
// the last copy of its handle goes. One that you have named stays until you release or replace it.
struct RemoteTensor {
  std::string name;
  // Set in those that a call returns. As an operand, a name is enough: RemoteTensor{"w"}.
  TensorType type;
  std::string device;
  // Set if it was no larger than the call's `inline_limit`.
  std::optional<Tensor> content;
  // What releases it.
  std::shared_ptr<void> owner;
  // From Upload and List: whether it outlives a crash of the server.
  bool durable = false;
};

// A tensor, or a plain number, which takes its dtype from the tensors beside it. For Explain, a
// TensorType serves as well as a tensor. std::nullopt leaves an optional operand out.
using Operand = std::variant<Tensor, Scalar, TensorType, RemoteTensor, std::nullopt_t>;

// A graph's operands by the names of its inputs: {{"x", tensor}, {"scale", 2}}.
using NamedOperands = std::map<std::string, Operand>;

// The same in the graph's order. Fails with Reason::kMalformed unless each input has one.
absl::StatusOr<std::vector<Operand>> Bind(const v1::Graph& graph, const NamedOperands& inputs);
absl::StatusOr<std::vector<Operand>> Bind(const v1::ModelInfo& model, const NamedOperands& inputs);

// The content of an ONNX file with no external data. The server loads it anew for each call.
struct OnnxFile {
  std::string bytes;
};

// A stored graph as "NAME" or "NAME/VERSION", or a file of the caller's own.
using ModelSource = std::variant<std::string, OnnxFile>;

struct CallOptions {
  // "cpu", "cuda" or "cuda:N". Empty: where the resident operands are, else the server's default.
  std::string device;
  // Past it the call fails with DEADLINE_EXCEEDED, and the server stops working on it.
  std::optional<std::chrono::milliseconds> timeout;

  // The rest need a Session.

  // Empty, or a name for each result: "" to get it back as usual, or kTemporary.
  std::vector<std::string> store_as;
  // Stored results of at most this many bytes come back as well.
  size_t inline_limit = 0;
  // Tensors to drop, unless the call is refused before it runs. A result may take the memory of
  // one.
  std::vector<std::string> release;

  // In a Pipeline: skip this request if the one before it failed or was skipped.
  bool needs_previous = false;
  // Called after each chunk of an Upload or a Download, on the calling thread.
  std::function<void(size_t bytes, size_t total)> progress;
  // What an Upload or `store_as` keeps under a name of yours is on the server's disk when the call
  // returns, and outlives a crash.
  bool durable = false;
};

// In place of a name: the library chooses one, and the tensor lives as long as its handle.
inline constexpr const char* kTemporary = "*";

struct Result {
  // In order, the results that were not stored, and those that were.
  std::vector<Tensor> outputs;
  std::vector<RemoteTensor> stored;
  v1::RunStats stats;
  // From Run: a short name for the graph, for RunById.
  std::string graph_id;
};

struct Credentials {
  // All in PEM.
  struct Tls {
    // Who may have signed the server's certificate. Empty for the system's authorities.
    std::string ca;
    // For a server that asks for a client certificate.
    std::string cert;
    std::string key;
  };

  std::string token;
  std::optional<Tls> tls;
  // Allows the token to go beyond this machine without TLS, as TENSORD_INSECURE=1 does.
  bool insecure = false;

  // The token is TENSORD_TOKEN.
  static Credentials FromEnvironment();
};

struct SessionOptions {
  // Empty for a session that is closed when its last handle goes, unless it has durable tensors or
  // another client has used it. With an id of 16 to 128 characters, it is opened if need be, and is
  // left to its lease.
  std::string id;
  // How long it and this client's temporary tensors outlive its last call. Zero for the server's
  // default. It never shortens the lease of a session that is open.
  std::chrono::milliseconds lease{};
  // With an id: fail with Reason::kSessionNotFound unless it is open already. Then a lease of zero
  // is the session's.
  bool must_exist = false;
  std::optional<std::chrono::milliseconds> timeout;
  // How long its calls wait for a durable server to come back.
  std::chrono::milliseconds reconnect_time = std::chrono::seconds(20);
};

// Thread-safe, and cheap to copy: copies share one connection. Every call blocks until it ends.
class Client {
 public:
  // "HOST:PORT" or "unix:PATH". Connects at the first call.
  explicit Client(const std::string& address = DefaultAddress(),
                  const Credentials& credentials = Credentials::FromEnvironment());
  // For a channel with settings of your own. Raise its limit on received messages from 4 MiB.
  explicit Client(std::shared_ptr<grpc::Channel> channel, std::string token = "");

  // TENSORD_SERVER if it is set, else 127.0.0.1:50051.
  static std::string DefaultAddress();

  // A call is tried again, after growing pauses and within its timeout, if the server is gone or
  // stopping, and without a session also if it is overloaded. By default that is six times, over
  // about 2.5 s, and then for a session's reconnect_time. With 0 it is never tried again.
  Client WithRetries(int retries) const;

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

  // Run and Explain with operands by name. They are templates so that `{}` is not ambiguous.
  template <std::same_as<NamedOperands> Named = NamedOperands>
  absl::StatusOr<Result> Run(const v1::Graph& graph, const Named& inputs,
                             const CallOptions& options = {}) const {
    const auto bound = Bind(graph, inputs);
    return bound.ok() ? Run(graph, *bound, options) : bound.status();
  }
  template <std::same_as<NamedOperands> Named = NamedOperands>
  absl::StatusOr<v1::ExplainResponse> Explain(const v1::Graph& graph, const Named& inputs,
                                              const CallOptions& options = {}) const {
    const auto bound = Bind(graph, inputs);
    return bound.ok() ? Explain(graph, *bound, options) : bound.status();
  }

  // Run and Explain for a model, with one operand per input in the model's order.
  absl::StatusOr<Result> RunModel(const ModelSource& model, const std::vector<Operand>& inputs,
                                  const CallOptions& options = {}) const;
  absl::StatusOr<v1::ExplainResponse> ExplainModel(const ModelSource& model,
                                                   const std::vector<Operand>& inputs,
                                                   const CallOptions& options = {}) const;

  // Every version of every stored graph, ready or not.
  absl::StatusOr<v1::ListModelsResponse> ListModels(const CallOptions& options = {}) const;
  // "NAME" or "NAME/VERSION". Fails with Reason::kModelNotFound or Reason::kModelNotReady.
  absl::StatusOr<v1::ModelInfo> GetModel(std::string_view name,
                                         const CallOptions& options = {}) const;

  // The timeout is for the whole of it.
  Pipeline OpenPipeline(const CallOptions& options = {}) const;

  absl::StatusOr<Session> OpenSession(const SessionOptions& options = {}) const;

  // The operator's tensors, by name. As RemoteTensor{"shared/NAME"} they need no session.
  absl::StatusOr<std::vector<RemoteTensor>> ListShared(const CallOptions& options = {}) const;

  // One of those or, in a Session, of its own. Of any size.
  absl::StatusOr<Tensor> Download(const RemoteTensor& tensor,
                                  const CallOptions& options = {}) const;

  absl::StatusOr<v1::ListOpsResponse> ListOps(const CallOptions& options = {}) const;
  absl::StatusOr<v1::GetServerInfoResponse> GetServerInfo(const CallOptions& options = {}) const;

  // OK if the server is serving.
  absl::Status CheckHealth(const CallOptions& options = {}) const;

 private:
  friend class Session;

  std::shared_ptr<const detail::Connection> connection_;
  std::shared_ptr<detail::Lease> lease_;  // Null without a session.
};

// A client whose calls can use resident tensors. A thread renews its lease for as long as any copy
// of it, or any temporary tensor of it, lives.
class Session : public Client {
 public:
  // For SessionOptions: an id that nobody can guess.
  static std::string RandomId();

  const std::string& id() const;
  // What the server granted.
  std::chrono::milliseconds lease() const;
  // Whether it outlives its server. It does not if that runs with --state-dir none.
  bool durable() const;

  // Of any size. The tensor appears only once it is whole.
  absl::StatusOr<RemoteTensor> Upload(const Tensor& tensor, const std::string& name = kTemporary,
                                      const CallOptions& options = {}) const;

  // By name.
  absl::StatusOr<std::vector<RemoteTensor>> List(const CallOptions& options = {}) const;

  // Unknown names are ignored.
  absl::Status Release(const std::vector<std::string>& names,
                       const CallOptions& options = {}) const;

  // Releases all its tensors, for every holder of its id.
  absl::Status Close(const CallOptions& options = {}) const;

 private:
  friend class Client;

  explicit Session(Client client) : Client(std::move(client)) {}
};

// Sends requests without waiting for replies; the server runs them in order. So one may use, by
// name, what an earlier one stores. A send blocks while the server is far behind, and a large one
// until the earlier ones have been answered. In a session, it goes on over a new stream if its own
// breaks. Thread-safe.
//
// Of each request's options, the timeout is not used.
class Pipeline {
 public:
  using Reply = std::future<absl::StatusOr<Result>>;

  Pipeline(Pipeline&&) noexcept;
  // Waits for the replies that are due.
  ~Pipeline();

  Reply Execute(std::string_view op, const std::vector<Operand>& inputs,
                const Attributes& attributes = {}, const CallOptions& options = {});
  Reply Run(const v1::Graph& graph, const std::vector<Operand>& inputs,
            const CallOptions& options = {});
  Reply RunById(std::string_view graph_id, const std::vector<Operand>& inputs,
                const CallOptions& options = {});
  Reply RunModel(const ModelSource& model, const std::vector<Operand>& inputs,
                 const CallOptions& options = {});

  // Stops the work. Replies that have not come fail with CANCELLED.
  void Cancel();

 private:
  friend class Client;
  class State;

  explicit Pipeline(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// Reads a graph in protobuf's JSON or text format.
absl::StatusOr<v1::Graph> ParseGraph(std::string_view text);

}  // namespace tensord
