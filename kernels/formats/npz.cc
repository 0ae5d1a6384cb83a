#include "kernels/formats/npz.h"

#include <algorithm>
#include <array>
#include <deque>
#include <new>

#include <zip.h>

#include "kernels/core/errors.h"
#include "kernels/formats/npy.h"

namespace tensord {
namespace {

constexpr std::string_view kExtension = ".npy";
// Deflate can make nothing smaller than this part of its size.
constexpr uint64_t kMaxCompression = 1032;

using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;
using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

absl::Status ZipError(std::string_view what, zip_error_t* error) {
  return Error(Reason::kMalformed, "{}: {}", what, zip_error_strerror(error));
}

absl::Status Damaged(zip_error_t* error) { return ZipError("the archive is damaged", error); }

absl::StatusOr<Archive> OpenArchive(zip_source_t* source, int flags) {
  if (source == nullptr) throw std::bad_alloc();
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source, flags, &error), zip_discard);
  if (archive != nullptr) return archive;
  zip_source_free(source);
  const absl::Status status = ZipError("it is not a whole .npz file", &error);
  zip_error_fini(&error);
  return status;
}

absl::Status InTensor(const std::string& name, const absl::Status& status) {
  return InContext("tensor " + Quote(name), status);
}

zip_buffer_fragment_t Fragment(std::string_view bytes) {
  return {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
}

// The header and the tensor must live until the archive is closed.
bool AddMember(zip_t* archive, const std::string& name, const std::string& header,
               const Tensor& tensor) {
  const std::array parts = {Fragment(header), Fragment(AsChars(*tensor.buffer()))};
  zip_source_t* source = zip_source_buffer_fragment(archive, parts.data(), parts.size(), 0);
  const std::string file_name = name + std::string(kExtension);
  const zip_int64_t index = zip_file_add(archive, file_name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  constexpr zip_uint16_t kFirstDay = 1 << 5 | 1;  // Of 1980, so equal tensors give equal files.
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstDay, 0) == 0;
}

}  // namespace

class Npz::Member {
 public:
  Member(zip_file_t* file, size_t size) : file_(file, zip_fclose), left_(size) {}

  size_t left() const { return left_; }

  absl::Status Read(Buffer& part) {
    zip_file_t* file = file_.get();
    zip_int64_t count = 1;
    size_t done = 0;
    for (; done < part.size() && count > 0; done += std::max<zip_int64_t>(count, 0)) {
      count = zip_fread(file, part.data() + done, part.size() - done);
    }
    left_ -= std::min(left_, done);
    // libzip compares the checksum when it is asked for more than there is.
    if (char extra = 0; left_ == 0 && count > 0) count = zip_fread(file, &extra, 1);
    if (count < 0) return Damaged(zip_file_get_error(file));
    if (done == part.size() && (left_ > 0 || count == 0)) return absl::OkStatus();
    return Error(Reason::kMalformed, "the archive is damaged: it gives a wrong size");
  }

 private:
  std::shared_ptr<zip_file_t> file_;
  size_t left_;
};

absl::StatusOr<Npz> Npz::Open(const std::string& path) {
  return Open(zip_source_file_create(path.c_str(), 0, -1, nullptr));
}

absl::StatusOr<Npz> Npz::Open(const Buffer& file) {
  return Open(zip_source_buffer_create(file.data(), file.size(), 0, nullptr));
}

absl::StatusOr<Npz> Npz::Open(zip_source_t* source) {
  Npz npz;
  ASSIGN_OR_RETURN(npz.archive_, OpenArchive(source, ZIP_RDONLY));
  zip_t* archive = npz.archive_.get();
  zip_stat_t whole;
  if (zip_source_stat(source, &whole) != 0) return Damaged(zip_source_error(source));
  npz.size_ = whole.size;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    const char* file_name = zip_get_name(archive, i, 0);
    if (file_name == nullptr) return Damaged(zip_get_error(archive));
    std::string_view name = file_name;
    // macOS puts a file of attributes beside each that it packs.
    if (!name.ends_with(kExtension) || name.starts_with("__MACOSX/")) continue;
    name.remove_suffix(kExtension.size());
    if (!npz.indices_.emplace(name, i).second) {
      return Error(Reason::kMalformed, "it has two tensors named {}", Quote(name));
    }
  }
  return npz;
}

absl::StatusOr<Npz::Member> Npz::OpenMember(const std::string& name) const {
  const auto index = indices_.find(name);
  if (index == indices_.end()) return Error(Reason::kValue, "it is not in the archive");
  zip_t* archive = archive_.get();
  zip_stat_t stat;
  if (zip_stat_index(archive, index->second, 0, &stat) != 0) return Damaged(zip_get_error(archive));
  if (stat.encryption_method != ZIP_EM_NONE ||
      (stat.comp_method != ZIP_CM_STORE && stat.comp_method != ZIP_CM_DEFLATE)) {
    return Error(Reason::kMalformed, "it is encrypted, or compressed otherwise than by NumPy");
  }
  if (stat.size / kMaxCompression > size_) {
    return Error(Reason::kMalformed, "the archive is damaged: it is too small to hold {} bytes",
                 stat.size);
  }
  zip_file_t* file = zip_fopen_index(archive, index->second, 0);
  if (file == nullptr) return Damaged(zip_get_error(archive));
  return Member(file, stat.size);
}

absl::StatusOr<StoredTensor> Npz::Describe(const std::string& name) const {
  const auto describe = [&]() -> absl::StatusOr<StoredTensor> {
    ASSIGN_OR_RETURN(Member member, OpenMember(name));
    const size_t size = member.left();
    const BufferPtr start = Buffer::OnHeap(std::min(size, kNpyStartBytes));
    RETURN_IF_ERROR(member.Read(*start));
    return ParseNpyHeader(AsChars(*start), size);
  };
  absl::StatusOr<StoredTensor> stored = describe();
  if (!stored.ok()) return InTensor(name, stored.status());
  stored->name = name;
  return stored;
}

absl::StatusOr<std::vector<StoredTensor>> Npz::List() const {
  std::vector<StoredTensor> tensors;
  for (const auto& [name, index] : indices_) {
    ASSIGN_OR_RETURN(tensors.emplace_back(), Describe(name));
  }
  return tensors;
}

absl::StatusOr<ElementReader> Npz::Elements(const std::string& name) const {
  ASSIGN_OR_RETURN(const StoredTensor stored, Describe(name));
  ASSIGN_OR_RETURN(Member member, OpenMember(name));
  RETURN_IF_ERROR(member.Read(*Buffer::OnHeap(stored.offset)));
  return [member, name](Buffer& part) mutable { return InTensor(name, member.Read(part)); };
}

absl::StatusOr<Tensor> Npz::Read(const std::optional<std::string>& member,
                                 std::optional<DType> expected) const {
  std::vector<std::string> names;
  names.reserve(indices_.size());
  for (const auto& [name, index] : indices_) names.push_back(name);
  if (names.empty()) return Error(Reason::kMalformed, "it is a zip archive with no .npy file");
  ASSIGN_OR_RETURN(const size_t chosen, ChooseMember(names, member));
  ASSIGN_OR_RETURN(const StoredTensor stored, Describe(names[chosen]));
  RETURN_IF_ERROR(stored.CheckDType(expected));
  ASSIGN_OR_RETURN(const ElementReader read, Elements(stored.name));
  const BufferPtr elements = Buffer::OnHeap(stored.type.bytes());
  if (elements->size() > 0) RETURN_IF_ERROR(read(*elements));
  return stored.ToTensor(elements);
}

// It is made in memory, since libzip goes back to each header, which a pipe would not allow.
absl::Status WriteNpz(const NamedTensors& tensors, Sink sink) {
  const Source memory(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  ASSIGN_OR_RETURN(Archive archive, OpenArchive(memory.get(), ZIP_TRUNCATE));
  zip_source_keep(memory.get());
  const auto failed = [](zip_error_t* error) { return ZipError("cannot make an archive", error); };
  std::deque<std::string> headers;
  for (const auto& [name, tensor] : tensors) {
    if (!AddMember(archive.get(), name, headers.emplace_back(NpyHeader(tensor.type())), tensor)) {
      return failed(zip_get_error(archive.get()));
    }
  }
  if (zip_close(archive.get()) != 0) return failed(zip_get_error(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
  if (zip_source_open(memory.get()) != 0) return failed(zip_source_error(memory.get()));
  std::array<char, 1 << 16> chunk{};
  while (const zip_int64_t count = zip_source_read(memory.get(), chunk.data(), chunk.size())) {
    if (count < 0) return failed(zip_source_error(memory.get()));
    RETURN_IF_ERROR(sink({chunk.data(), static_cast<size_t>(count)}));
  }
  return absl::OkStatus();
}

}  // namespace tensord
