// Compiled kernels, kept in a folder so that they outlive the process.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace tensord::cuda {

// Holds at most 256 MiB, and drops what was used longest ago. Any number of threads and processes
// may share a folder. An entry that cannot be read or written costs only a compilation.
class DiskCache {
 public:
  // Makes the folder if need be. What is in it will be run, so one that is not the user's alone is
  // refused.
  static absl::StatusOr<std::shared_ptr<const DiskCache>> Open(const std::filesystem::path& folder);

  DiskCache(const DiskCache&) = delete;
  DiskCache& operator=(const DiskCache&) = delete;
  ~DiskCache();

  // Never gives a damaged value, or one that was stored under another key.
  std::optional<std::string> Find(std::string_view key) const;
  void Insert(std::string_view key, std::string_view value) const;

 private:
  explicit DiskCache(int descriptor) : descriptor_(descriptor) {}
  std::filesystem::path PathOf(const std::string& name) const;

  int descriptor_;
};

}  // namespace tensord::cuda
