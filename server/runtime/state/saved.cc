#include "server/runtime/state/saved.h"

#include "kernels/core/errors.h"
#include "server/runtime/state/tensor_files.h"

namespace tensord {

absl::Status DamageError(const absl::Status& cause) {
  return Error(Reason::kDamaged, "its file in the server's state-dir is damaged: {}",
               std::string(cause.message()));
}

absl::StatusOr<Resident> Saved::Read(const SharedTensors& shared, const RunContext& context) const {
  if (!shared_name.empty()) {
    if (const auto found = shared.find(shared_name); found != shared.end()) {
      const Resident& tensor = found->second;
      ASSIGN_OR_RETURN(const std::string present,
                       ChecksumOf(tensor.buffer, {*tensor.device, context.stop, context.account}));
      if (present == checksum && tensor.buffer->size() == bytes) return tensor;
    }
    return Error(Reason::kTensorNotFound,
                 "it was lost when the server restarted with other elements in {}",
                 Quote(shared_name));
  }
  ASSIGN_OR_RETURN(const bool is_there, FindPath(file));
  if (!is_there) {
    return owns_file ? Error(Reason::kTensorNotFound,
                             "it was lost when the server restarted, for lack of time or of room "
                             "to save it")
                     : DamageError(absl::NotFoundError("it has been deleted"));
  }
  absl::StatusOr<BufferPtr> elements = ReadTensorFile(file, bytes, context);
  if (elements.ok()) return Resident{{}, *std::move(elements), &context.device};
  const absl::Status& error = elements.status();
  return ReasonOf(error) == Reason::kDamaged ? DamageError(error) : error;
}

}  // namespace tensord
