#include "server/runtime/transfer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

absl::Status Copy(BufferPtr from, BufferPtr to, const RunContext& context) {
  ASSIGN_OR_RETURN(const auto stream, context.device.OpenStream(context.stop, context.account));
  RETURN_IF_ERROR(stream->Copy(std::move(from), std::move(to)));
  return stream->Finish().status();
}

}  // namespace

absl::StatusOr<BufferPtr> Fetch(const BufferPtr& whole, size_t offset, size_t size,
                                const RunContext& context) {
  BufferPtr part = Buffer::Part(whole, offset, size);
  if (part->on_host() || size == 0) return part;
  ASSIGN_OR_RETURN(BufferPtr copy, context.device.AllocateHost(size, context.account));
  RETURN_IF_ERROR(Copy(std::move(part), copy, context));
  return copy;
}

absl::StatusOr<BufferPtr> Allocate(size_t size, const RunContext& context) {
  if (size == 0) return Buffer::OnHeap(0);  // CUDA has no empty allocations.
  ASSIGN_OR_RETURN(const auto stream, context.device.OpenStream(context.stop, context.account));
  ASSIGN_OR_RETURN(BufferPtr buffer, stream->Allocate(size));
  RETURN_IF_ERROR(stream->Finish().status());
  return buffer;
}

absl::Status Fill(const BufferPtr& target, const RunContext& context,
                  absl::FunctionRef<absl::Status(Buffer&)> write) {
  if (target->on_host()) return write(*target);
  ASSIGN_OR_RETURN(const BufferPtr staging,
                   context.device.AllocateHost(target->size(), context.account));
  RETURN_IF_ERROR(write(*staging));
  return Copy(staging, target, context);
}

absl::Status MakeRowMajor(Resident& tensor, const std::stop_token& stop,
                          const AccountPtr& account) {
  if (!tensor.view) return absl::OkStatus();
  const auto copying =
      tensor.device->Prepare(Kernel::Copying(tensor.type.dtype, tensor.view->layout));
  ASSIGN_OR_RETURN(const auto stream, tensor.device->OpenStream(stop, account));
  ASSIGN_OR_RETURN(BufferPtr copy, stream->Allocate(tensor.type.bytes()));
  RETURN_IF_ERROR(stream->Load(std::array{copying.get()}));
  RETURN_IF_ERROR(stream->Run(*copying, {std::array<const std::byte*, 1>{tensor.buffer->data()},
                                         std::array{copy->data()}}));
  RETURN_IF_ERROR(stream->Finish().status());
  tensor.buffer = std::move(copy);
  tensor.view.reset();
  return absl::OkStatus();
}

absl::Status Unshare(BufferPtr& buffer, const RunContext& context) {
  ASSIGN_OR_RETURN(BufferPtr copy, Allocate(buffer->size(), context));
  return Copy(std::exchange(buffer, copy), copy, context);
}

absl::StatusOr<BufferPtr> Move(Resident tensor, const RunContext& context) {
  RETURN_IF_ERROR(MakeRowMajor(tensor, context.stop, context.account));
  const size_t size = tensor.buffer->size();
  ASSIGN_OR_RETURN(BufferPtr copy, Allocate(size, context));
  for (size_t offset = 0; offset < size; offset += kStagingBytes) {
    const size_t length = std::min(kStagingBytes, size - offset);
    ASSIGN_OR_RETURN(BufferPtr part, Fetch(tensor.buffer, offset, length,
                                           {*tensor.device, context.stop, context.account}));
    RETURN_IF_ERROR(Copy(std::move(part), Buffer::Part(copy, offset, length), context));
  }
  return copy;
}

}  // namespace tensord
