#include <algorithm>
#include <random>
#include <tuple>
#include <utility>

#include <google/protobuf/util/time_util.h>

#include "client/cpp/lease.h"
#include "client/cpp/residents.h"
#include "proto/codec.h"
#include "proto/metadata.h"
#include "tensord/client.h"

namespace tensord {
namespace {

using google::protobuf::util::TimeUtil;

absl::Status ReleaseDropped(const detail::Connection& connection, detail::Lease& lease,
                            detail::Timeout timeout) {
  if (lease.Dropped().empty()) return absl::OkStatus();
  return connection.Retry(timeout, [&](detail::Timeout left) { return lease.Flush(left); });
}

void Send(detail::ByteStream& stream, const v1::UploadRequest& first, const Tensor& tensor,
          const CallOptions& options) {
  const size_t total = tensor.bytes().size();
  bool open = stream.Write(Serialize(first));
  for (size_t sent = 0; open && sent < total;) {
    const size_t size = std::min(kChunkBytes, total - sent);
    WireWriter writer;
    writer.AppendBytes(v1::UploadRequest::kChunkFieldNumber,
                       Buffer::Part(tensor.buffer(), sent, size));
    open = stream.Write(std::move(writer).Finish());
    sent += size;
    if (open && options.progress) options.progress(sent, total);
  }
  stream.EndWrites();
}

// Reads to the stream's end, unless what comes is no tensor.
absl::Status Receive(detail::ByteStream& stream, const CallOptions& options,
                     std::optional<Tensor>& tensor, size_t& received) {
  for (grpc::ByteBuffer message; stream.Read(message);) {
    v1::DownloadResponse response;
    ASSIGN_OR_RETURN(const Payloads payloads, Payloads::Parse(message, response));
    if (!tensor) {
      ASSIGN_OR_RETURN(const TensorType type, DecodeType(response.header().tensor()));
      tensor.emplace(type, Buffer::OnHeap(type.bytes()));
    }
    const size_t total = tensor->bytes().size();
    const size_t offset = std::exchange(received, received + payloads.SizeOf(response.chunk()));
    if (received > total) return CheckByteCount(tensor->type(), received);
    payloads.CopyTo(response.chunk(), tensor->buffer()->data() + offset, total);
    if (options.progress) options.progress(received, total);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Session> Client::OpenSession(const SessionOptions& options) const {
  detail::Connection::Member member{
      .session = options.id.empty() ? Session::RandomId() : options.id,
      .client = Session::RandomId().substr(0, 12),
      .lease = options.lease};
  // Asking for the least leaves a session the lease that it has, which is then this client's too.
  const bool adopts_its_lease = options.must_exist && options.lease.count() == 0;
  if (adopts_its_lease) member.lease = std::chrono::milliseconds(1);
  if (options.must_exist) {
    RETURN_IF_ERROR(
        connection_->As(member)
            .Call(TENSORD_METHOD("Release"), Serialize(v1::ReleaseRequest()), options.timeout)
            .status());
  }
  v1::OpenSessionRequest request;
  *request.mutable_lease() = TimeUtil::MillisecondsToDuration(member.lease.count());
  ASSIGN_OR_RETURN(v1::OpenSessionResponse response,
                   connection_->As(member).Ask<v1::OpenSessionResponse>(
                       TENSORD_METHOD("OpenSession"), request, options.timeout));
  if (adopts_its_lease) {
    member.lease = std::chrono::milliseconds(TimeUtil::DurationToMilliseconds(response.lease()));
    *response.mutable_client_lease() = response.lease();
  }
  if (response.durable()) member.patience = options.reconnect_time;
  Session session(*this);
  session.connection_ = std::make_shared<detail::Connection>(connection_->As(member));
  session.lease_ = std::make_shared<detail::Lease>(*session.connection_, response,
                                                   /*closes_session=*/options.id.empty());
  return session;
}

std::string Session::RandomId() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::chrono::milliseconds Session::lease() const { return lease_->duration(); }

bool Session::durable() const { return lease_->is_durable(); }

const std::string& Session::id() const { return connection_->member().session; }

absl::StatusOr<RemoteTensor> Session::Upload(const Tensor& tensor, const std::string& name,
                                             const CallOptions& options) const {
  // Their memory may be what makes room for this.
  RETURN_IF_ERROR(ReleaseDropped(*connection_, *lease_, options.timeout));
  v1::UploadRequest first;
  v1::ResidentTensor& header = *first.mutable_header();
  std::shared_ptr<void> owner;
  header.set_name(name);
  if (name == kTemporary) std::tie(*header.mutable_name(), owner) = lease_->NewTemporary();
  *header.mutable_tensor() = Encode(tensor.type());
  header.set_device(options.device);
  header.set_durable(options.durable);

  v1::UploadResponse response;
  RETURN_IF_ERROR(connection_->Retry(options.timeout, [&](detail::Timeout left) -> absl::Status {
    ASSIGN_OR_RETURN(const auto stream, connection_->Open(TENSORD_METHOD("Upload"), left));
    Send(*stream, first, tensor, options);
    grpc::ByteBuffer reply;
    stream->Read(reply);
    RETURN_IF_ERROR(stream->Finish());
    return Payloads::Parse(reply, response).status();
  }));
  ASSIGN_OR_RETURN(RemoteTensor stored, detail::ToRemote(response.stored()));
  stored.owner = std::move(owner);
  return stored;
}

absl::StatusOr<Tensor> Client::Download(const RemoteTensor& tensor,
                                        const CallOptions& options) const {
  v1::DownloadRequest request;
  request.set_name(tensor.name);
  std::optional<Tensor> result;
  size_t received = 0;
  // Each attempt begins anew, since the name may have another tensor by then.
  RETURN_IF_ERROR(connection_->Retry(options.timeout, [&](detail::Timeout left) -> absl::Status {
    ASSIGN_OR_RETURN(const auto stream, connection_->Open(TENSORD_METHOD("Download"), left));
    stream->Write(Serialize(request));
    stream->EndWrites();
    result.reset();
    received = 0;
    const absl::Status understood = Receive(*stream, options, result, received);
    if (!understood.ok()) stream->Cancel();
    const absl::Status status = stream->Finish();
    return understood.ok() ? status : understood;
  }));
  if (!result) return Error(Reason::kMalformed, "the download has no header");
  RETURN_IF_ERROR(CheckByteCount(result->type(), received));
  return *std::move(result);
}

absl::StatusOr<std::vector<RemoteTensor>> Session::List(const CallOptions& options) const {
  RETURN_IF_ERROR(ReleaseDropped(*connection_, *lease_, options.timeout));
  return detail::ListTensors(*connection_, options.timeout);
}

absl::StatusOr<std::vector<RemoteTensor>> Client::ListShared(const CallOptions& options) const {
  return detail::ListTensors(connection_->As({}), options.timeout);
}

absl::Status Session::Release(const std::vector<std::string>& names,
                              const CallOptions& options) const {
  v1::ReleaseRequest request;
  request.mutable_names()->Add(names.begin(), names.end());
  return connection_->Call(TENSORD_METHOD("Release"), Serialize(request), options.timeout).status();
}

absl::Status Session::Close(const CallOptions& options) const {
  return connection_
      ->Call(TENSORD_METHOD("CloseSession"), Serialize(v1::CloseSessionRequest()), options.timeout)
      .status();
}

}  // namespace tensord
