#include "server/runtime/state/disk.h"

#include <array>
#include <cstring>
#include <random>

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLineBytes = 20;

}  // namespace

absl::Status StorageError(std::string_view verb, int code) {
  const bool may_pass = code == EMFILE || code == ENFILE || code == ENOMEM;
  return Error(may_pass ? Reason::kOverloaded : Reason::kStorage,
               "the server cannot {} its state-dir: {}", verb, std::strerror(code));
}

std::string Digest(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string RandomName(std::string_view prefix) {
  thread_local std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

absl::StatusOr<bool> FindPath(const Path& path) {
  if (access(path.c_str(), F_OK) == 0) return true;
  if (errno == ENOENT || errno == ENOTDIR || errno == EACCES) return false;
  return StorageError("read");
}

absl::StatusOr<std::vector<Path>> ReadFolder(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    paths.push_back(next->path());
  }
  if (error) return StorageError("read", error.value());
  return paths;
}

absl::Status MakeFolder(const Path& folder, bool with_parents) {
  if (with_parents && folder.has_relative_path() && !Exists(folder.parent_path())) {
    RETURN_IF_ERROR(MakeFolder(folder.parent_path()));
  }
  const bool is_there = mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST;
  return is_there ? absl::OkStatus() : StorageError("write to");
}

absl::Status SyncFolder(const Path& folder) {
  ASSIGN_OR_RETURN(const File file, File::Open(folder, O_RDONLY | O_DIRECTORY));
  return file.Sync();
}

absl::Status Rename(const Path& from, const Path& to) {
  return std::rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : StorageError("write to");
}

absl::Status Remove(const Path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return error ? StorageError("write to", error.value()) : absl::OkStatus();
}

absl::StatusOr<File> File::Open(const Path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) return StorageError((flags & O_ACCMODE) == O_RDONLY ? "read" : "write to");
  return File(descriptor);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status File::Read(size_t offset, void* out, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(out) + done, size - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) return Error(Reason::kDamaged, "it is cut short");
    if (count < 0 && errno != EINTR) return StorageError("read");
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::Status File::Write(size_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, bytes.data() + done, bytes.size() - done,
                                 static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) return StorageError("write to");
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

void File::StartSync(size_t offset, size_t size) const {
  sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size),
                  SYNC_FILE_RANGE_WRITE);
}

absl::Status File::Sync() const {
  return fsync(descriptor_) == 0 ? absl::OkStatus() : StorageError("write to");
}

std::optional<int64_t> File::ReadNumber(size_t line) const {
  std::string text(kLineBytes, ' ');
  int64_t number = 0;
  const bool is_valid =
      Read(line * kLineBytes, text.data(), text.size()).ok() && absl::SimpleAtoi(text, &number);
  constexpr int64_t kMost = int64_t{1} << 50;  // So that sums of them do not overflow.
  return is_valid && number > -kMost && number < kMost ? std::optional(number) : std::nullopt;
}

absl::Status File::WriteNumber(size_t line, int64_t number) const {
  return Write(line * kLineBytes, fmt::format("{:{}}\n", number, kLineBytes - 1));
}

absl::StatusOr<bool> File::TryLock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  return StorageError("lock a file in");
}

size_t File::size() const {
  struct stat status {};
  return fstat(descriptor_, &status) == 0 ? status.st_size : 0;
}

bool File::is_at(const Path& path) const {
  struct stat mine {};
  struct stat there {};
  return fstat(descriptor_, &mine) == 0 && stat(path.c_str(), &there) == 0 &&
         mine.st_dev == there.st_dev && mine.st_ino == there.st_ino;
}

}  // namespace tensord
