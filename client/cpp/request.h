// An op or a graph on its way to the server, whether by a call of its own or in a stream.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/cpp/lease.h"
#include "tensord/client.h"

namespace tensord::detail {

v1::ExecuteRequest OfOp(std::string_view op, const Attributes& attributes);
v1::RunRequest OfGraph(const v1::Graph& graph);
v1::RunRequest OfGraphId(std::string_view graph_id);

// A RunRequest or an ExplainRequest.
template <class Message = v1::RunRequest>
Message OfModel(const ModelSource& model) {
  Message request;
  if (const auto* file = std::get_if<OnnxFile>(&model)) {
    request.set_onnx(file->bytes);
  } else {
    request.set_model(std::get<std::string>(model));
  }
  return request;
}

// Without a tensor's content.
v1::Operand Describe(const Operand& operand);

// Keeps its operands from being released until the reply has come.
class Request {
 public:
  // Writes the request, for which `message` says what to run. The lease may be null.
  template <class Message>
  Request(Message message, const std::vector<Operand>& inputs, const CallOptions& options,
          Lease* lease, WireWriter& writer);

  // An ExecuteResponse and a RunResponse have the same `outputs` and `stats`.
  template <class Response>
  absl::StatusOr<Result> Read(const Response& response, const Payloads& payloads);

  // In place of a reply that was lost, once the server has said that the request is done already.
  absl::StatusOr<Result> Reconstruct(const Connection& connection, Timeout timeout);

  // Whether it could not run again with the same outcome after `later` has run, and has no number
  // that would prevent that.
  bool MustPrecede(const Request& later) const;

 private:
  void SetOptions(const CallOptions& options, v1::Options& out);
  bool ChangesAny(const std::vector<std::string>& names) const;

  Lease* lease_;
  std::vector<std::shared_ptr<void>> operands_;
  std::vector<std::string> dropped_;
  // Empty, or one per result, with no name for a result that comes back.
  std::vector<RemoteTensor> stored_;
  size_t inline_limit_;
  // The names that it reads, and those that its caller has asked it to store or to release.
  std::vector<std::string> read_;
  std::vector<std::string> changed_;
  bool is_numbered_ = false;
};

}  // namespace tensord::detail
