// The files and folders of --state-dir. Its errors go to callers, so they name no path.
#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

namespace tensord {

using Path = std::filesystem::path;

absl::Status StorageError(std::string_view verb, int code = errno);

// Stands for a caller's text in a path: its SHA-256, in hexadecimal.
std::string Digest(std::string_view text);
// One that no server has chosen before.
std::string RandomName(std::string_view prefix);

// These fail if the disk cannot tell. What the server may not enter is not there.
absl::StatusOr<bool> FindPath(const Path& path);
absl::StatusOr<std::vector<Path>> ReadFolder(const Path& folder);
// The same, for work that can do without.
inline bool Exists(const Path& path) { return FindPath(path).value_or(false); }
inline std::vector<Path> ListFolder(const Path& folder) {
  return ReadFolder(folder).value_or(std::vector<Path>());
}
// Only their owner can enter those that are new.
absl::Status MakeFolder(const Path& folder, bool with_parents = true);
// Makes its list of names outlast a power cut.
absl::Status SyncFolder(const Path& folder);
absl::Status Rename(const Path& from, const Path& to);
// With all that is in it. It need not exist.
absl::Status Remove(const Path& path);

class File {
 public:
  // `flags` are those of open(2). Only its owner can read a new one.
  static absl::StatusOr<File> Open(const Path& path, int flags);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~File();

  // Fails with kDamaged if the file ends first.
  absl::Status Read(size_t offset, void* out, size_t size) const;
  absl::Status Write(size_t offset, std::string_view bytes) const;
  // Has the disk begin on what has been written, so that Sync has less to wait for.
  void StartSync(size_t offset, size_t size) const;
  absl::Status Sync() const;

  // Lines of one width, each with a number. Writing over one needs no free space.
  std::optional<int64_t> ReadNumber(size_t line) const;
  absl::Status WriteNumber(size_t line, int64_t number) const;

  // False if another has the lock. It lasts as long as this, or until the process dies.
  absl::StatusOr<bool> TryLock() const;

  size_t size() const;
  bool is_at(const Path& path) const;

 private:
  explicit File(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

}  // namespace tensord
