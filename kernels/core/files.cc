#include "kernels/core/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>
#include <tuple>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFileBytes = size_t{2} << 30;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

absl::Status SystemError(std::string_view verb, const std::string& path) {
  const char* cause = std::strerror(errno);
  const char* stream = verb == "read" ? "standard input" : "standard output";
  return Error(Reason::kValue, "cannot {} {}: {}", verb, path == "-" ? stream : path, cause);
}

// The regular file that writing to `path` makes or replaces, at the end of its links.
std::optional<fs::path> FileBehind(const std::string& path) {
  if (path == "-") return std::nullopt;
  constexpr int kMaxLinks = 40;
  std::error_code ignored;
  fs::path file = fs::absolute(path, ignored);
  for (int links = 0; links < kMaxLinks; ++links) {
    // Such as /dev/stdout, which stands for an open file, whatever its name.
    if (fs::canonical(file.parent_path(), ignored).string().starts_with("/proc/")) break;
    const fs::file_status status = fs::symlink_status(file, ignored);
    if (!exists(status) || is_regular_file(status)) return file;
    if (!is_symlink(status)) break;
    file = file.parent_path() / fs::read_symlink(file, ignored);
  }
  return std::nullopt;
}

absl::Status Put(std::string_view bytes, FILE* file, const std::string& path) {
  const bool whole = bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file) == 1;
  return whole ? absl::OkStatus() : SystemError("write", path);
}

absl::Status Fill(FILE* file, const std::string& path, Content content) {
  if (file == nullptr) return SystemError("write", path);
  RETURN_IF_ERROR(content([&](std::string_view bytes) { return Put(bytes, file, path); }));
  return std::fflush(file) == 0 ? absl::OkStatus() : SystemError("write", path);
}

// So that a private file stays private. Only root may give a file away.
void CopyOwnerAndMode(const fs::path& from, int to) {
  struct stat old {};
  if (stat(from.c_str(), &old) != 0) return;
  if (fchown(to, old.st_uid, old.st_gid) != 0) std::ignore = fchown(to, -1, old.st_gid);
  fchmod(to, old.st_mode & ACCESSPERMS);
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  const File file(path == "-" ? fdopen(dup(STDIN_FILENO), "rb") : std::fopen(path.c_str(), "rb"),
                  std::fclose);
  if (file == nullptr) return SystemError("read", path);
  std::error_code not_regular;
  const uintmax_t known_size = fs::file_size(path, not_regular);
  absl::Status too_large =
      Error(Reason::kLimit, "{} is past 2 GiB, which only a file of tensors on a disk may be",
            path == "-" ? "standard input" : path);
  if (!not_regular && known_size > kMaxFileBytes) return too_large;
  std::string content;
  if (!not_regular) content.reserve(known_size);
  std::array<char, 1 << 16> chunk{};
  while (const size_t size = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    if (content.size() + size > kMaxFileBytes) return too_large;
    content.append(chunk.data(), size);
  }
  if (std::ferror(file.get()) != 0) return SystemError("read", path);
  return content;
}

absl::StatusOr<std::string_view> AsText(std::string_view bytes) {
  if (bytes.find('\0') != bytes.npos) {
    return Error(Reason::kMalformed, "it is not UTF-8 text; save it as UTF-8");
  }
  return bytes.starts_with("\xEF\xBB\xBF") ? bytes.substr(3) : bytes;
}

absl::StatusOr<std::string> ReadText(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  const absl::StatusOr<std::string_view> text = AsText(bytes);
  if (!text.ok()) return InContext(path, text.status());
  return std::string(*text);
}

absl::StatusOr<BufferPtr> MapFile(const std::string& path) {
  std::error_code not_regular;
  const uintmax_t size = fs::file_size(path, not_regular);
  if (path == "-" || not_regular || size == 0) {
    ASSIGN_OR_RETURN(std::string read, ReadFile(path));
    const auto content = std::make_shared<std::string>(std::move(read));
    return std::make_shared<Buffer>(content->data(), content->size(), Buffer::Place::kHeap,
                                    [content] {});
  }
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  void* data =
      file ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0) : MAP_FAILED;
  if (data == MAP_FAILED) return SystemError("read", path);
  return std::make_shared<Buffer>(data, size, Buffer::Place::kHeap, [=] { munmap(data, size); });
}

bool IsStream(const std::string& path) { return !FileBehind(path); }

absl::Status CheckWritable(const std::string& path) {
  if (path == "-") return absl::OkStatus();
  const std::optional<fs::path> file = FileBehind(path);
  std::error_code ignored;
  errno = EISDIR;
  const bool writable = !fs::is_directory(path, ignored) &&
                        (access(path.c_str(), W_OK) == 0 || errno == ENOENT) &&
                        (!file || access(file->parent_path().c_str(), W_OK) == 0);
  return writable ? absl::OkStatus() : SystemError("write", path);
}

absl::Status Print(std::string_view text) { return Put(text, stdout, "-"); }

absl::Status FlushPrinted() {
  return std::fflush(stdout) == 0 ? absl::OkStatus() : SystemError("write", "-");
}

Drafts::~Drafts() {
  for (const Draft& draft : drafts_) unlink(draft.name.c_str());
}

absl::Status Drafts::Write(const std::string& path, Content content) {
  // Opened anew, it would have a position of its own, and later output would land on top of it.
  if (path == "-" || path == "/dev/stdout") return Fill(stdout, path, content);
  const std::optional<fs::path> target = FileBehind(path);
  if (!target) return Fill(File(std::fopen(path.c_str(), "ab"), std::fclose).get(), path, content);

  const fs::path folder = target->parent_path();
  std::random_device random;
  const std::string name = folder / fmt::format(".tensord-{:08x}{:08x}", random(), random());
  // It has no name while it is written, so nothing is left if the process is killed. Some file
  // systems, such as NFS, cannot do that.
  const int unnamed = open(folder.c_str(), O_TMPFILE | O_WRONLY, DEFFILEMODE);
  File file(unnamed >= 0 ? fdopen(unnamed, "wb") : std::fopen(name.c_str(), "wbx"), std::fclose);
  if (file == nullptr) return SystemError("write", path);
  drafts_.push_back({name, *target});
  CopyOwnerAndMode(*target, fileno(file.get()));
  RETURN_IF_ERROR(Fill(file.get(), path, content));
  const bool named =
      unnamed < 0 || linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", unnamed).c_str(), AT_FDCWD,
                            name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  return named && std::fclose(file.release()) == 0 ? absl::OkStatus() : SystemError("write", path);
}

absl::Status Drafts::Commit() {
  for (const Draft& draft : drafts_) {
    if (std::rename(draft.name.c_str(), draft.target.c_str()) != 0) {
      return SystemError("write", draft.target);
    }
  }
  drafts_.clear();
  return absl::OkStatus();
}

absl::Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts) {
  Drafts drafts;
  RETURN_IF_ERROR(drafts.Write(path, [&](Sink sink) {
    for (const std::string_view part : parts) RETURN_IF_ERROR(sink(part));
    return absl::OkStatus();
  }));
  return drafts.Commit();
}

}  // namespace tensord
