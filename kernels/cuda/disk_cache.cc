#include "kernels/cuda/disk_cache.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <tuple>
#include <vector>

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/core/errors.h"
#include "kernels/core/files.h"

namespace tensord::cuda {
namespace {

namespace fs = std::filesystem;

// An entry's first digit puts it in one of 16 subfolders. Each has its own bound, so that a write
// lists few files and processes need share no count.
constexpr uintmax_t kSubfolderBytes = 16 << 20;

std::string Digest(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

// Leads each file. The driver takes a cubin on trust, and a crash or a full disk can leave half.
std::string Checksum(const std::string& name, std::string_view value) {
  return Digest(name + Digest(value));
}

// Another process may remove any of the files meanwhile.
void DropTheOldest(const fs::path& subfolder) {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  std::error_code error;
  for (fs::directory_iterator file(subfolder, error), end; file != end; file.increment(error)) {
    const uintmax_t size = file->file_size(error);
    if (!error) files.emplace_back(file->last_write_time(error), size, file->path());
  }
  std::ranges::sort(files, std::greater());
  uintmax_t total = 0;
  for (const auto& [used, size, path] : files) {
    total += size;
    if (total > kSubfolderBytes) fs::remove(path, error);
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const DiskCache>> DiskCache::Open(const fs::path& folder) {
  const auto refuse = [&](std::string_view why) {
    return Error(Reason::kValue, "cannot use {}: {}", folder.string(), why);
  };
  if (folder.empty()) return Error(Reason::kValue, "no cache folder is set");
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (error) return refuse(error.message());
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) return refuse(std::strerror(errno));
  const int descriptor = open(folder.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0) return refuse(std::strerror(errno));
  std::shared_ptr<const DiskCache> cache(new DiskCache(descriptor));
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) return refuse(std::strerror(errno));
  if (status.st_uid != geteuid()) return refuse("it is another user's");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) return refuse("it is open to other users");
  return cache;
}

DiskCache::~DiskCache() { close(descriptor_); }

// By the descriptor, so that nobody can swap the folder that was checked for another.
fs::path DiskCache::PathOf(const std::string& name) const {
  return fmt::format("/proc/self/fd/{}/{}/{}", descriptor_, name.front(), name);
}

std::optional<std::string> DiskCache::Find(std::string_view key) const {
  const std::string name = Digest(key);
  const fs::path path = PathOf(name);
  const std::string file = ReadFile(path).value_or("");
  std::string value = file.substr(std::min<size_t>(file.size(), 2 * SHA256_DIGEST_LENGTH));
  if (!file.starts_with(Checksum(name, value))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return value;
}

void DiskCache::Insert(std::string_view key, std::string_view value) const {
  const std::string name = Digest(key);
  const fs::path path = PathOf(name);
  std::error_code ignored;
  fs::create_directory(path.parent_path(), ignored);
  WriteFile(path, {Checksum(name, value), value}).IgnoreError();
  DropTheOldest(path.parent_path());
}

}  // namespace tensord::cuda
