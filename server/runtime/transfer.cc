#include "server/runtime/transfer.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

absl::Status Copy(BufferPtr from, BufferPtr to, const Site& site) {
  ASSIGN_OR_RETURN(const auto stream, site.device.OpenStream(site.stop, site.account));
  RETURN_IF_ERROR(stream->Copy(std::move(from), std::move(to)));
  return stream->Finish().status();
}

}  // namespace

absl::StatusOr<BufferPtr> Fetch(const BufferPtr& whole, size_t offset, size_t size,
                                const Site& site) {
  BufferPtr part = Buffer::Part(whole, offset, size);
  if (part->on_host() || size == 0) return part;
  ASSIGN_OR_RETURN(BufferPtr copy, site.device.AllocateHost(size, site.account));
  RETURN_IF_ERROR(Copy(std::move(part), copy, site));
  return copy;
}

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

}  // namespace tensord
