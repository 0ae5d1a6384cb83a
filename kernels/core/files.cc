#include "kernels/core/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include <sys/mman.h>
#include <unistd.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

constexpr size_t kMaxFileBytes = size_t{2} << 30;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

absl::Status SystemError(std::string_view verb, const std::string& path) {
  return Error(Reason::kValue, "cannot {} {}: {}", verb, path, std::strerror(errno));
}

bool WriteParts(const std::string& path, std::initializer_list<std::string_view> parts) {
  const File file =
      path == "-" ? File(stdout, std::fflush) : File(std::fopen(path.c_str(), "wb"), std::fclose);
  if (file == nullptr) return false;
  for (const std::string_view part : parts) {
    if (std::fwrite(part.data(), 1, part.size(), file.get()) != part.size()) return false;
  }
  return std::fflush(file.get()) == 0;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  const File file(std::fopen(path == "-" ? "/dev/stdin" : path.c_str(), "rb"), std::fclose);
  if (file == nullptr) return SystemError("read", path);
  std::error_code not_regular;
  const uintmax_t known_size = std::filesystem::file_size(path, not_regular);
  absl::Status too_large =
      Error(Reason::kLimit, "{} is past 2 GiB, which only a .npy file on a disk may be", path);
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

absl::StatusOr<std::string> ReadText(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  if (text.find('\0') != std::string::npos) {
    return Error(Reason::kMalformed, "{} is not UTF-8 text; save it as UTF-8", path);
  }
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

absl::StatusOr<BufferPtr> MapFile(const std::string& path) {
  std::error_code not_regular;
  const uintmax_t size = std::filesystem::file_size(path, not_regular);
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

absl::Status CheckWritable(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).parent_path();
  errno = EISDIR;
  const bool writable =
      path == "-" || (!std::filesystem::is_directory(path, ignored) &&
                      (access(path.c_str(), W_OK) == 0 || access(folder.c_str(), W_OK) == 0));
  return writable ? absl::OkStatus() : SystemError("write", path);
}

absl::Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts) {
  std::error_code ignored;
  const auto existing = std::filesystem::symlink_status(path, ignored);
  // A rename would replace a pipe, a device or a link, and not write to it.
  if (path == "-" || (exists(existing) && !is_regular_file(existing))) {
    return WriteParts(path, parts) ? absl::OkStatus() : SystemError("write", path);
  }
  const std::string draft = fmt::format("{}.{}.tmp", path, getpid());
  if (WriteParts(draft, parts) && std::rename(draft.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status error = SystemError("write", path);
  std::filesystem::remove(draft, ignored);
  return error;
}

}  // namespace tensord
