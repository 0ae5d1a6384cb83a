// The commands for a session and its tensors.
#include <chrono>
#include <cmath>

#include <nlohmann/json.hpp>

#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/results.h"
#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "proto/metadata.h"

namespace tensord {

absl::Status OpenSession(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Client client, Connect(line));
  const std::chrono::milliseconds lease(static_cast<int64_t>(std::ceil(line.lease * 1e3)));
  const std::string id = line.subject.empty() ? Session::RandomId() : line.subject;
  ASSIGN_OR_RETURN(
      const Session session,
      client.OpenSession({.id = id, .lease = lease, .timeout = OptionsOf(line).timeout}));
  const double seconds = std::chrono::duration<double>(session.lease()).count();
  if (session.lease() < lease) {
    fmt::print(stderr, "tensorctl: the lease is only {} s, the server's max-lease\n", seconds);
  }
  return line.json ? PrintJson({{"session", id}, {"lease_seconds", seconds}}) : Print(id + '\n');
}

absl::Status CloseSession(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Session session, JoinSession(line));
  return session.Close(OptionsOf(line));
}

absl::Status ListTensors(const CommandLine& line) {
  std::vector<RemoteTensor> tensors;
  if (line.shared) {
    ASSIGN_OR_RETURN(const Client client, Connect(line));
    ASSIGN_OR_RETURN(tensors, client.ListShared(OptionsOf(line)));
  } else {
    ASSIGN_OR_RETURN(const Session session, JoinSession(line));
    ASSIGN_OR_RETURN(tensors, session.List(OptionsOf(line)));
  }
  std::vector<NamedResult> named;
  named.reserve(tensors.size());
  for (const RemoteTensor& tensor : tensors) named.push_back({tensor.name, tensor});
  return Deliver(line, named);
}

absl::Status UploadTensor(const CommandLine& line) {
  if (line.operands.size() != 1) {
    return Error(Reason::kMalformed, "upload takes a name and 1 operand, but {} came",
                 line.operands.size());
  }
  ASSIGN_OR_RETURN(Operand operand, ParseOperand(line.operands[0], line.table));
  if (const auto* scalar = std::get_if<Scalar>(&operand)) {
    ASSIGN_OR_RETURN(operand, scalar->ToTensor(scalar->default_dtype()));
  }
  if (!std::holds_alternative<Tensor>(operand)) {
    return Error(Reason::kMalformed, "{} has no values to upload", Quote(line.operands[0]));
  }
  ASSIGN_OR_RETURN(const Session session, JoinSession(line));
  ASSIGN_OR_RETURN(
      const RemoteTensor stored,
      session.Upload(std::get<Tensor>(operand), line.subject, OptionsWithProgress(line, "upload")));
  return Deliver(line, {{stored.name, stored}});
}

absl::Status DownloadTensor(const CommandLine& line) {
  if (line.outputs.size() > 1) {
    return Error(Reason::kMalformed, "-o names {} files for 1 tensor", line.outputs.size());
  }
  RETURN_IF_ERROR(CheckOutputs(line));
  ASSIGN_OR_RETURN(const Client client, ConnectFor(line, !IsShared(line.subject)));
  ASSIGN_OR_RETURN(const Tensor tensor,
                   client.Download({line.subject}, OptionsWithProgress(line, "download")));
  // Without its prefix, so that a preloaded tensor is saved under the name that it was loaded by.
  const size_t prefix = IsShared(line.subject) ? kSharedPrefix.size() : 0;
  return Deliver(line, {{line.subject.substr(prefix), tensor}});
}

absl::Status ReleaseTensors(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Session session, JoinSession(line));
  return session.Release(line.release, OptionsOf(line));
}

}  // namespace tensord
