// NumPy's .npz format: a zip archive of .npy files, which may be compressed.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/files.h"
#include "kernels/formats/stored_tensor.h"

struct zip;
struct zip_source;

namespace tensord {

// An open archive, for one thread at a time. Its tensors are named without their ".npy", and its
// other files are ignored.
class Npz {
 public:
  static absl::StatusOr<Npz> Open(const std::string& path);
  // The buffer must outlive it.
  static absl::StatusOr<Npz> Open(const Buffer& file);

  // Reads only their headers.
  absl::StatusOr<std::vector<StoredTensor>> List() const;

  // Reading the last of them checks the checksum. The archive must outlive the reader.
  absl::StatusOr<ElementReader> Elements(const std::string& name) const;

  absl::StatusOr<Tensor> Read(const std::optional<std::string>& member,
                              std::optional<DType> expected) const;

 private:
  class Member;

  static absl::StatusOr<Npz> Open(zip_source* source);
  absl::StatusOr<Member> OpenMember(const std::string& name) const;
  absl::StatusOr<StoredTensor> Describe(const std::string& name) const;

  std::shared_ptr<zip> archive_;
  size_t size_ = 0;
  std::map<std::string, uint64_t> indices_;
};

// Not compressed, as by numpy.savez.
absl::Status WriteNpz(const NamedTensors& tensors, Sink sink);

}  // namespace tensord
