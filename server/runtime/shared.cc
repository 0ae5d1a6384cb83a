// Files are read and not mapped, since one that shrank under a mapping would kill the server.
#include "server/runtime/shared.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <boost/locale/encoding_utf.hpp>

#include "kernels/core/errors.h"
#include "kernels/formats/npy.h"
#include "kernels/formats/npz.h"
#include "kernels/formats/safetensors.h"
#include "proto/metadata.h"
#include "server/runtime/transfer.h"

namespace tensord {
namespace {

namespace fs = std::filesystem;

struct File {
  fs::path path;
  size_t size;
  fs::file_time_type written;
  std::vector<StoredTensor> tensors;
};

std::string ExtensionOf(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

absl::Status Unreadable() {
  return Error(Reason::kValue, "it cannot be read: {}", std::strerror(errno));
}

absl::Status CheckName(const std::string& name) {
  // The conversion drops what is not valid.
  if (boost::locale::conv::utf_to_utf<char>(name) != name) {
    return Error(Reason::kMalformed, "its name is not UTF-8");
  }
  return CheckNameLength(name);
}

absl::StatusOr<std::vector<StoredTensor>> ListTensors(const fs::path& path, size_t size) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return Unreadable();
  std::string start(std::min(size, kNpyStartBytes), '\0');
  file.read(start.data(), std::ssize(start)).seekg(0);
  if (start.starts_with("version https://git-lfs")) {
    return Error(Reason::kMalformed, "it is only a Git LFS pointer; run `git lfs pull`");
  }
  if (ExtensionOf(path) == ".safetensors") return ListSafetensors(file, size);
  if (ExtensionOf(path) == ".npz") {
    ASSIGN_OR_RETURN(const Npz archive, Npz::Open(path));
    return archive.List();
  }
  ASSIGN_OR_RETURN(StoredTensor tensor, ParseNpyHeader(start, size));
  tensor.name = path.stem().string();
  return std::vector{tensor};
}

// Sorted. Hidden files are left out: editors, macOS and Kubernetes all make some.
std::set<fs::path> TensorFilesIn(const fs::path& folder) {
  std::set<fs::path> paths;
  // A link is followed once, so that pointing it elsewhere meanwhile cannot mix two sets.
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::canonical(folder))) {
    const std::string extension = ExtensionOf(entry.path());
    const bool has_tensors =
        extension == ".npy" || extension == ".npz" || extension == ".safetensors";
    if (has_tensors && !entry.is_directory() &&
        !entry.path().filename().string().starts_with('.')) {
      paths.insert(entry.path());
    }
  }
  return paths;
}

absl::StatusOr<std::vector<File>> ListFiles(const std::string& folder) {
  std::vector<File> files;
  std::map<std::string, fs::path> homes;
  for (const fs::path& path : TensorFilesIn(folder)) {
    File& file = files.emplace_back(File{path, fs::file_size(path), fs::last_write_time(path)});
    absl::StatusOr<std::vector<StoredTensor>> tensors = ListTensors(path, file.size);
    if (!tensors.ok()) return InContext(path.string(), tensors.status());
    file.tensors = *std::move(tensors);
    for (StoredTensor& tensor : file.tensors) {
      if (tensor.is_raw) {
        return Error(Reason::kDType,
                     "{}: the elements of {} are 2 raw bytes; save bfloat16 as .safetensors",
                     path.string(), Quote(tensor.name));
      }
      tensor.name.insert(0, kSharedPrefix);
      RETURN_IF_ERROR(InContext(path.string(), CheckName(tensor.name)));
      if (const auto [home, is_new] = homes.emplace(tensor.name, path); !is_new) {
        return Error(Reason::kValue, "{} and {} both hold {}", home->second.string(), path.string(),
                     Quote(tensor.name));
      }
    }
  }
  if (!homes.empty()) return files;
  return Error(Reason::kValue, "{} has no .npy, .npz or .safetensors file with a tensor", folder);
}

absl::Status Changed() { return Error(Reason::kValue, "it changed while it was being read"); }

ElementReader ElementsOf(const StoredTensor& stored, std::istream& file) {
  file.seekg(static_cast<std::streamoff>(stored.offset));
  return [&file](Buffer& part) {
    if (file.read(reinterpret_cast<char*>(part.data()),
                  static_cast<std::streamsize>(part.size()))) {
      return absl::OkStatus();
    }
    return file.eof() ? Changed() : Unreadable();
  };
}

absl::StatusOr<Resident> ReadTensor(const ElementReader& read, const StoredTensor& stored,
                                    const RunContext& context) {
  const TensorType& type = stored.type;
  Resident tensor{type, nullptr, &context.device};
  ASSIGN_OR_RETURN(tensor.buffer, Allocate(type.bytes(), context));
  for (size_t done = 0; done < type.bytes(); done += kStagingBytes) {
    RETURN_IF_ERROR(CheckNotStopped(context.stop));
    const size_t size = std::min(kStagingBytes, type.bytes() - done);
    RETURN_IF_ERROR(Fill(Buffer::Part(tensor.buffer, done, size), context, [&](Buffer& part) {
      RETURN_IF_ERROR(read(part));
      stored.Normalize(part);
      return absl::OkStatus();
    }));
  }
  if (stored.fortran_order && type.count() > 1) {
    Layout layout = Layout::RowMajor({type.shape.rbegin(), type.shape.rend()});
    std::ranges::reverse(layout.shape);
    std::ranges::reverse(layout.strides);
    tensor.view = View{std::move(layout), type.count()};
    RETURN_IF_ERROR(MakeRowMajor(tensor, context.stop, context.account));
  }
  tensor.buffer->set_owner(Buffer::Owner::kOperator);
  return tensor;
}

absl::Status ReadTensors(const File& file, const RunContext& context, SharedTensors& tensors) {
  if (ExtensionOf(file.path) == ".npz") {
    ASSIGN_OR_RETURN(const Npz archive, Npz::Open(file.path));
    for (const StoredTensor& stored : file.tensors) {
      ASSIGN_OR_RETURN(const ElementReader read,
                       archive.Elements(stored.name.substr(kSharedPrefix.size())));
      ASSIGN_OR_RETURN(tensors[stored.name], ReadTensor(read, stored, context));
    }
  } else {
    std::ifstream stream(file.path, std::ios::binary);
    for (const StoredTensor& stored : file.tensors) {
      ASSIGN_OR_RETURN(tensors[stored.name],
                       ReadTensor(ElementsOf(stored, stream), stored, context));
    }
  }
  const bool same =
      fs::file_size(file.path) == file.size && fs::last_write_time(file.path) == file.written;
  return same ? absl::OkStatus() : Changed();
}

}  // namespace

absl::StatusOr<SharedTensors> ReadSharedTensors(const std::string& folder, Device& device,
                                                size_t room, const std::stop_token& stop,
                                                const AccountPtr& account) try {
  ASSIGN_OR_RETURN(const std::vector<File> files, ListFiles(folder));
  size_t total = 0;
  for (const File& file : files) {
    for (const StoredTensor& tensor : file.tensors) total += tensor.type.bytes();
    if (total <= room) continue;
    return Error(Reason::kOutOfMemory,
                 "{}: with it the tensors take {} on {}, whose memory-limit is {}, of which {} is "
                 "not resident",
                 file.path.string(), FormatBytes(total), device.name(),
                 FormatBytes(device.memory_limit()), FormatBytes(room));
  }
  SharedTensors tensors;
  for (const File& file : files) {
    RETURN_IF_ERROR(
        InContext(file.path.string(), ReadTensors(file, {device, stop, account}, tensors)));
  }
  return tensors;
} catch (const fs::filesystem_error& error) {
  return Error(Reason::kValue, "cannot read {}: {}",
               error.path1().empty() ? folder : error.path1().string(), error.code().message());
} catch (const std::bad_alloc&) {
  return Error(Reason::kOutOfMemory, "the server ran out of memory while it read {}", folder);
}

}  // namespace tensord
