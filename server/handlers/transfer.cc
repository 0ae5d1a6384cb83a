#include "server/handlers/transfer.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"
#include "proto/codec.h"
#include "proto/metadata.h"
#include "server/handlers/describe.h"

namespace tensord {
namespace {

absl::Status Copy(BufferPtr from, BufferPtr to, const Site& site) {
  ASSIGN_OR_RETURN(const auto stream, site.device.OpenStream(site.stop, site.account));
  RETURN_IF_ERROR(stream->Copy(std::move(from), std::move(to)));
  return stream->Finish().status();
}

// A stretch of a tensor on the site's device, where the host can read it.
absl::StatusOr<BufferPtr> Fetch(const BufferPtr& whole, size_t offset, size_t size,
                                const Site& site) {
  BufferPtr part = Buffer::Part(whole, offset, size);
  if (part->on_host() || size == 0) return part;
  ASSIGN_OR_RETURN(BufferPtr copy, site.device.AllocateHost(size, site.account));
  RETURN_IF_ERROR(Copy(std::move(part), copy, site));
  return copy;
}

}  // namespace

absl::StatusOr<BufferPtr> Allocate(size_t size, const Site& site) {
  if (size == 0) return Buffer::OnHeap(0);  // CUDA has no empty allocations.
  ASSIGN_OR_RETURN(const auto stream, site.device.OpenStream(site.stop, site.account));
  ASSIGN_OR_RETURN(BufferPtr buffer, stream->Allocate(size));
  RETURN_IF_ERROR(stream->Finish().status());
  return buffer;
}

absl::Status Fill(const BufferPtr& target, const Site& site,
                  absl::FunctionRef<absl::Status(Buffer&)> write) {
  if (target->on_host()) return write(*target);
  ASSIGN_OR_RETURN(const BufferPtr staging, site.device.AllocateHost(target->size(), site.account));
  RETURN_IF_ERROR(write(*staging));
  return Copy(staging, target, site);
}

absl::Status MakeRowMajor(Resident& tensor, const std::stop_token& stop,
                          const AccountPtr& account) {
  if (!tensor.view) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto stream, tensor.device->OpenStream(stop, account));
  ASSIGN_OR_RETURN(BufferPtr copy, stream->Allocate(tensor.type.bytes()));
  const Buffer* const source = tensor.buffer.get();
  RETURN_IF_ERROR(
      stream->Run(Kernel::Copying(tensor.type.dtype, tensor.view->layout), {&source, 1}, *copy));
  RETURN_IF_ERROR(stream->Finish().status());
  tensor.buffer = std::move(copy);
  tensor.view.reset();
  return absl::OkStatus();
}

absl::StatusOr<BufferPtr> Move(Resident tensor, const Site& site) {
  if (tensor.device == &site.device) return std::move(tensor.buffer);
  RETURN_IF_ERROR(MakeRowMajor(tensor, site.stop, site.account));
  const size_t size = tensor.buffer->size();
  ASSIGN_OR_RETURN(BufferPtr copy, Allocate(size, site));
  for (size_t offset = 0; offset < size; offset += kStagingBytes) {
    const size_t length = std::min(kStagingBytes, size - offset);
    ASSIGN_OR_RETURN(BufferPtr part, Fetch(tensor.buffer, offset, length,
                                           {*tensor.device, site.stop, site.account}));
    RETURN_IF_ERROR(Copy(std::move(part), Buffer::Part(copy, offset, length), site));
  }
  return copy;
}

absl::Status Upload::Begin(Call& call, const v1::ResidentTensor& header, size_t chunk_size) {
  RETURN_IF_ERROR(CheckStorable(header.name()));
  RETURN_IF_ERROR(call.RequireSession("Upload"));
  if (header.tensor().content_case() != v1::Tensor::CONTENT_NOT_SET) {
    return Error(Reason::kMalformed,
                 "the header's tensor may have no content; send that in `chunk`");
  }
  ASSIGN_OR_RETURN(TensorType type, DecodeType(header.tensor()));
  ASSIGN_OR_RETURN(Device* const device, call.service.devices.Find(header.device()));
  RETURN_IF_ERROR(call.session->CheckRoom({header.name()}));
  const Bytes memory =
      Bytes(device->memory(), type.bytes()).Add(kHostMemory, device->is_host() ? 0 : chunk_size);
  const bool is_quick = device->is_host() && type.bytes() <= kQuickBytes;
  RETURN_IF_ERROR(call.ticket->Reserve(is_quick ? Lane::kPoller : Lane::kBrief, memory));
  if (!is_quick) call.service.TrimIfTight(memory[kHostMemory]);
  ASSIGN_OR_RETURN(BufferPtr buffer, Allocate(type.bytes(), {*device, call.stop, call.ticket}));
  name_ = header.name();
  tensor_ = {std::move(type), std::move(buffer), device};
  return absl::OkStatus();
}

absl::Status Upload::Receive(Call& call) {
  v1::UploadRequest request;
  ASSIGN_OR_RETURN(const Payloads payloads, call.ParseChunk(request));
  const size_t size = payloads.SizeOf(request.chunk());
  if (request.has_header() != (tensor_.buffer == nullptr)) {
    return Error(Reason::kMalformed,
                 "the first message of an upload has a header, and no other has");
  }
  if (request.has_header()) {
    RETURN_IF_ERROR(Begin(call, request.header(), size));
  } else if (!tensor_.device->is_host()) {
    RETURN_IF_ERROR(call.ticket->Reserve(Lane::kBrief, {kHostMemory, size}));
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

absl::Status Upload::Finish(Call& call) {
  if (tensor_.buffer == nullptr) return Error(Reason::kMalformed, "the upload has no header");
  RETURN_IF_ERROR(CheckByteCount(tensor_.type, received_));
  v1::UploadResponse response;
  *response.mutable_stored() = Describe(name_, tensor_);
  RETURN_IF_ERROR(call.Reply(response));
  return call.session->Store({{name_, std::move(tensor_)}});
}

absl::Status Download::Send(Call& call) {
  Resident tensor = tensor_;
  size_t offset = sent_;
  if (tensor.buffer == nullptr) {
    v1::DownloadRequest request;
    RETURN_IF_ERROR(call.Parse(request).status());
    ASSIGN_OR_RETURN(tensor, call.FindResident(request.name()));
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
    RETURN_IF_ERROR(call.ticket->Reserve(Lane::kBrief, {kHostMemory, size}));
  }
  if (tensor.view) {
    RETURN_IF_ERROR(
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
