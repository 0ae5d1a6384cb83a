#include "client/cpp/request.h"

#include <algorithm>
#include <set>
#include <tuple>

#include <fmt/ranges.h>

#include "client/cpp/residents.h"
#include "kernels/core/errors.h"
#include "proto/codec.h"

namespace tensord {

absl::StatusOr<std::vector<Operand>> Bind(const v1::Graph& graph, const NamedOperands& inputs) {
  const std::set<std::string_view> known(graph.inputs().begin(), graph.inputs().end());
  for (const auto& [name, operand] : inputs) {
    if (known.contains(name)) continue;
    return Error(Reason::kMalformed, "the graph has no input {}; it has: {}", Quote(name),
                 Shorten(fmt::format("{}", fmt::join(graph.inputs(), ", ")), 400));
  }
  std::vector<Operand> ordered;
  for (const std::string& name : graph.inputs()) {
    const auto found = inputs.find(name);
    if (found == inputs.end()) {
      return Error(Reason::kMalformed, "the input {} has no operand", Quote(name));
    }
    ordered.push_back(found->second);
  }
  return ordered;
}

absl::StatusOr<std::vector<Operand>> Bind(const v1::ModelInfo& model, const NamedOperands& inputs) {
  v1::Graph graph;
  for (const v1::PortInfo& input : model.inputs()) graph.add_inputs(input.name());
  return Bind(graph, inputs);
}

}  // namespace tensord

namespace tensord::detail {

v1::ExecuteRequest OfOp(std::string_view op, const Attributes& attributes) {
  v1::ExecuteRequest request;
  request.set_op(std::string(op));
  *request.mutable_attributes() = Encode(attributes);
  return request;
}

v1::RunRequest OfGraph(const v1::Graph& graph) {
  v1::RunRequest request;
  *request.mutable_graph() = graph;
  return request;
}

v1::RunRequest OfGraphId(std::string_view graph_id) {
  v1::RunRequest request;
  request.set_graph_id(std::string(graph_id));
  return request;
}

v1::Operand Describe(const Operand& operand) {
  v1::Operand described;
  if (const auto* scalar = std::get_if<Scalar>(&operand)) {
    *described.mutable_scalar() = Encode(*scalar);
  } else if (const auto* remote = std::get_if<RemoteTensor>(&operand)) {
    described.set_name(remote->name);
  } else if (!std::holds_alternative<std::nullopt_t>(operand)) {
    const auto* tensor = std::get_if<Tensor>(&operand);
    *described.mutable_tensor() = Encode(tensor ? tensor->type() : std::get<TensorType>(operand));
  }
  return described;
}

void Request::SetOptions(const CallOptions& options, v1::Options& out) {
  out.set_device(options.device);
  out.set_inline_limit(options.inline_limit);
  for (const std::string& name : options.store_as) {
    RemoteTensor& tensor = stored_.emplace_back(RemoteTensor{name});
    if (name == kTemporary && lease_ != nullptr) {
      std::tie(tensor.name, tensor.owner) = lease_->NewTemporary();
    }
    out.add_store_as(tensor.name);
  }
  if (lease_ != nullptr) dropped_ = lease_->Dropped();
  out.mutable_release()->Add(options.release.begin(), options.release.end());
  out.mutable_release()->Add(dropped_.begin(), dropped_.end());
  out.set_durable(options.durable);

  changed_ = options.release;
  for (const RemoteTensor& tensor : stored_) {
    if (!tensor.name.empty()) changed_.push_back(tensor.name);
  }
  // The server keeps no reply, so a request that returns values runs again if that does no harm.
  const bool returns = stored_.empty() || inline_limit_ > 0 ||
                       std::ranges::any_of(options.store_as, &std::string::empty);
  is_numbered_ = lease_ != nullptr && (!returns || ChangesAny(read_));
  if (is_numbered_) out.set_sequence(lease_->NextSequence());
}

bool Request::ChangesAny(const std::vector<std::string>& names) const {
  const std::set<std::string_view> changed(changed_.begin(), changed_.end());
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return changed.contains(name); });
}

bool Request::MustPrecede(const Request& later) const {
  if (is_numbered_) return false;
  return later.ChangesAny(read_) || later.ChangesAny(changed_);
}

absl::StatusOr<Result> Request::Reconstruct(const Connection& connection, Timeout timeout) {
  if (stored_.empty() || inline_limit_ > 0 ||
      std::ranges::any_of(stored_, [](const RemoteTensor& x) { return x.name.empty(); })) {
    return Error(Reason::kAlreadyDone,
                 "the request has run, but its reply was lost with the connection; what it has "
                 "stored is there");
  }
  ASSIGN_OR_RETURN(const std::vector<RemoteTensor> listed, ListTensors(connection, timeout));
  for (RemoteTensor& tensor : stored_) {
    const auto found = std::ranges::lower_bound(listed, tensor.name, {}, &RemoteTensor::name);
    if (found == listed.end() || found->name != tensor.name) continue;  // Released since.
    tensor.type = found->type;
    tensor.device = found->device;
  }
  return Result{.stored = std::move(stored_)};
}

template <class Message>
Request::Request(Message message, const std::vector<Operand>& inputs, const CallOptions& options,
                 Lease* lease, WireWriter& writer)
    : lease_(lease), inline_limit_(options.inline_limit) {
  for (const Operand& input : inputs) {
    if (const auto* remote = std::get_if<RemoteTensor>(&input)) read_.push_back(remote->name);
  }
  if (lease != nullptr || !options.device.empty() || !options.store_as.empty() ||
      !options.release.empty()) {
    SetOptions(options, *message.mutable_options());
  }
  writer.Append(message);
  for (const Operand& input : inputs) {
    if (const auto* tensor = std::get_if<Tensor>(&input)) {
      writer.AppendTensor({Message::kInputsFieldNumber, v1::Operand::kTensorFieldNumber}, *tensor);
      continue;
    }
    if (const auto* remote = std::get_if<RemoteTensor>(&input)) operands_.push_back(remote->owner);
    Message part;
    *part.add_inputs() = Describe(input);
    writer.Append(part);
  }
}

template <class Response>
absl::StatusOr<Result> Request::Read(const Response& response, const Payloads& payloads) {
  if (!dropped_.empty()) lease_->MarkReleased(dropped_);
  Result result{.stats = response.stats()};
  if constexpr (std::same_as<Response, v1::RunResponse>) result.graph_id = response.graph_id();
  for (int i = 0; i < response.outputs_size(); ++i) {
    const v1::Tensor& output = response.outputs(i);
    if (i >= std::ssize(stored_) || stored_[i].name.empty()) {
      ASSIGN_OR_RETURN(Tensor tensor, Decode(output, payloads));
      result.outputs.push_back(std::move(tensor));
      continue;
    }
    RemoteTensor& stored = result.stored.emplace_back(std::move(stored_[i]));
    ASSIGN_OR_RETURN(stored.type, DecodeType(output));
    stored.device = response.stats().device();
    if (stored.type.bytes() <= inline_limit_) {
      ASSIGN_OR_RETURN(stored.content, Decode(output, payloads));
    }
  }
  return result;
}

template Request::Request(v1::ExecuteRequest, const std::vector<Operand>&, const CallOptions&,
                          Lease*, WireWriter&);
template Request::Request(v1::RunRequest, const std::vector<Operand>&, const CallOptions&, Lease*,
                          WireWriter&);
template absl::StatusOr<Result> Request::Read(const v1::ExecuteResponse&, const Payloads&);
template absl::StatusOr<Result> Request::Read(const v1::RunResponse&, const Payloads&);

}  // namespace tensord::detail
