#include "server/handlers/transfer.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"
#include "proto/codec.h"
#include "proto/metadata.h"
#include "server/handlers/describe.h"
#include "server/runtime/transfer.h"

namespace tensord {

Outcome<> Upload::Begin(Call& call, const v1::ResidentTensor& header, size_t chunk_size) {
  RETURN_IF_ERROR(CheckStorable(header.name()));
  RETURN_IF_ERROR(call.RequireSession("Upload"));
  if (header.tensor().content_case() != v1::Tensor::CONTENT_NOT_SET) {
    return Error(Reason::kMalformed,
                 "the header's tensor may have no content; send that in `chunk`");
  }
  ASSIGN_OR_RETURN(TensorType type, DecodeType(header.tensor()));
  ASSIGN_OR_RETURN(Device* const device, call.runtime.devices.Find(header.device()));
  RETURN_IF_ERROR(call.session->CheckRoom({header.name()}));
  const BytesByMemory memory = BytesByMemory(device->memory(), type.bytes())
                                   .Add(kHostMemory, device->is_host() ? 0 : chunk_size);
  const bool is_quick = device->is_host() && type.bytes() <= kQuickBytes;
  RETURN_UNLESS_DONE(call.ticket->Reserve(is_quick ? Lane::kPoller : Lane::kBrief, memory));
  if (!is_quick) call.runtime.TrimIfTight(memory[kHostMemory]);
  ASSIGN_OR_RETURN(BufferPtr buffer, Allocate(type.bytes(), {*device, call.stop, call.ticket}));
  name_ = header.name();
  tensor_ = {std::move(type), std::move(buffer), device};
  tensor_.is_durable =
      header.durable() && call.runtime.sessions.are_durable() && !IsTemporary(name_);
  return absl::OkStatus();
}

Outcome<> Upload::Receive(Call& call) {
  v1::UploadRequest request;
  ASSIGN_IF_DONE(const Payloads payloads, call.ParseChunk(request));
  const size_t size = payloads.SizeOf(request.chunk());
  if (request.has_header() != (tensor_.buffer == nullptr)) {
    return Error(Reason::kMalformed,
                 "the first message of an upload has a header, and no other has");
  }
  if (request.has_header()) {
    RETURN_UNLESS_DONE(Begin(call, request.header(), size));
  } else if (!tensor_.device->is_host()) {
    RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief, {kHostMemory, size}));
  }
  if (size > tensor_.buffer->size() - received_) {
    return CheckByteCount(tensor_.type, received_ + size);
  }
  if (size == 0) return absl::OkStatus();

  const auto write = [&](Buffer& part) {
    payloads.CopyTo(request.chunk(), part.data(), tensor_.buffer->size());
    if (tensor_.type.dtype == DType::kBool) NormalizeBools(part);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Fill(Buffer::Part(tensor_.buffer, received_, size),
                       {*tensor_.device, call.stop, call.ticket}, write));
  received_ += size;
  return absl::OkStatus();
}

Outcome<> Upload::Finish(Call& call) {
  if (tensor_.buffer == nullptr) return Error(Reason::kMalformed, "the upload has no header");
  RETURN_IF_ERROR(CheckByteCount(tensor_.type, received_));
  if (tensor_.is_durable) RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kLong));
  v1::UploadResponse response;
  *response.mutable_stored() = Describe(name_, tensor_);
  RETURN_IF_ERROR(call.Reply(response));
  RETURN_IF_ERROR(call.session->PrepareToChange({name_}));
  if (!tensor_.is_durable) return call.session->Store({{name_, std::move(tensor_)}});
  return call.session->StoreDurably({{name_, std::move(tensor_)}}, {}, {}, call.stop, call.ticket);
}

Outcome<> Download::Send(Call& call) {
  Resident tensor = tensor_;
  size_t offset = sent_;
  if (tensor.buffer == nullptr) {
    v1::DownloadRequest request;
    RETURN_UNLESS_DONE(call.Parse(request));
    ASSIGN_IF_DONE(tensor, call.FindResident(request.name()));
    offset = request.offset();
    if (offset > tensor.type.bytes()) {
      return Error(Reason::kIndex, "offset {} is past the {} of {}", offset,
                   Counted(tensor.type.bytes(), "byte"), Quote(request.name()));
    }
    v1::DownloadResponse first;
    *first.mutable_header() = Describe(request.name(), tensor);
    call.reply.Append(first);
  }
  const size_t size = std::min(kChunkBytes, tensor.type.bytes() - offset);
  if (!tensor.device->is_host()) {
    RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief, {kHostMemory, size}));
  }
  if (tensor.view) {
    RETURN_UNLESS_DONE(
        call.ticket->Reserve(Lane::kLong, {tensor.device->memory(), tensor.type.bytes()}));
    RETURN_IF_ERROR(MakeRowMajor(tensor, call.stop, call.ticket));
  }
  ASSIGN_OR_RETURN(const BufferPtr chunk,
                   Fetch(tensor.buffer, offset, size, {*tensor.device, call.stop, call.ticket}));
  if (size > kQuickBytes) {
    call.reply.AppendBytes(v1::DownloadResponse::kChunkFieldNumber, chunk);
  } else {  // A small reply is not counted, so it must not keep the tensor alive.
    v1::DownloadResponse rest;
    rest.set_chunk(chunk->data(), size);
    call.reply.Append(rest);
  }
  tensor_ = std::move(tensor);
  sent_ = offset + size;
  return absl::OkStatus();
}

}  // namespace tensord
