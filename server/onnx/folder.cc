// Files are read and not mapped, since one that shrank under a mapping would kill the server.
#include "server/onnx/folder.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <ranges>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <boost/locale/encoding_utf.hpp>
#include <sys/stat.h>

#include "server/onnx/config.h"
#include "server/onnx/import.h"
#include "server/telemetry/log.h"

namespace tensord::onnx {
namespace {

namespace fs = std::filesystem;
using Version = ModelSet::Version;

// Differs once the file has been written, replaced, made or removed.
std::string StampOf(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return "";
  return fmt::format("{} {} {} {}.{}", file.st_dev, file.st_ino, file.st_size, file.st_ctim.tv_sec,
                     file.st_ctim.tv_nsec);
}

bool IsCurrent(const Version& version) {
  return std::ranges::all_of(version.stamps,
                             [](const auto& file) { return StampOf(file.first) == file.second; });
}

// Sorted. Hidden ones are left out: editors, macOS and Kubernetes all make some.
std::set<fs::path> EntriesOf(const fs::path& folder) {
  std::set<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.path().filename().string().starts_with('.')) paths.insert(entry.path());
  }
  return paths;
}

absl::Status Unreadable(const fs::filesystem_error& error) {
  return Error(Reason::kValue, "cannot read {}: {}", error.path1().string(),
               error.code().message());
}

class Reader {
 public:
  Reader(const RunContext& context, Device& cpu) : context_(context), cpu_(cpu) {}

  // `old` is its entry of the set in force, or null.
  ModelSet::Entry ReadEntry(const fs::path& path, const ModelSet::Entry* old) const {
    absl::StatusOr<std::map<int64_t, Version>> versions = ReadVersions(path, old);
    if (!versions.ok()) return {{{1, {versions.status()}}}};
    const int64_t highest = versions->rbegin()->first;
    return {*std::move(versions), highest};
  }

 private:
  absl::StatusOr<std::map<int64_t, Version>> ReadVersions(const fs::path& path,
                                                          const ModelSet::Entry* old) const try {
    std::map<int64_t, fs::path> files;
    Config config;
    std::map<std::string, std::string> stamps;
    if (fs::is_directory(path)) {
      const fs::path config_path = path / "config.pbtxt";
      stamps[config_path] = StampOf(config_path);
      if (fs::exists(config_path)) {
        ASSIGN_OR_RETURN(config, ReadConfig(config_path));
      }
      for (const fs::path& folder : EntriesOf(path)) {
        const std::string name = folder.filename();
        int64_t number = 0;
        if (absl::SimpleAtoi(name, &number) && number >= 0 && std::to_string(number) == name &&
            fs::is_directory(folder)) {
          files[number] = folder / FileNameOf(config);
        }
      }
      KeepChosenVersions(config, files);
      if (files.empty()) {
        return Error(Reason::kValue, "{} has no folder of a version{}, such as 1/model.onnx",
                     path.string(), config.has_version_policy() ? " that its policy allows" : "");
      }
    } else {
      files[1] = path;
    }

    std::map<int64_t, Version> versions;
    for (const auto& [number, file] : files) {
      if (old != nullptr && old->versions.contains(number)) {
        const Version& before = old->versions.at(number);
        if (before.model.ok() && before.stamps.contains(file) && IsCurrent(before)) {
          versions.emplace(number, before);
          continue;
        }
      }
      Version& version = versions[number];
      version.stamps = stamps;
      const absl::StatusOr<std::shared_ptr<const Model>> model = Read(file, config, version);
      version.model = model;
      if (!model.ok()) version.model = InContext(file.string(), model.status());
    }
    return versions;
  } catch (const fs::filesystem_error& error) {
    return Unreadable(error);
  }

  absl::StatusOr<std::shared_ptr<const Model>> Read(const fs::path& path, const Config& config,
                                                    Version& version) const try {
    const auto note = [&](const fs::path& file) { version.stamps.emplace(file, StampOf(file)); };
    note(path);
    std::error_code error;
    const size_t size = fs::file_size(path, error);
    if (error) return Error(Reason::kValue, "it cannot be read: {}", error.message());
    if (size > INT32_MAX) {
      return Error(Reason::kLimit, "it is past 2 GiB; save its weights as external data");
    }
    ASSIGN_OR_RETURN(const BufferPtr bytes, cpu_.AllocateHost(size, context_.account));
    if (!std::ifstream(path, std::ios::binary)
             .read(reinterpret_cast<char*>(bytes->data()), static_cast<std::streamsize>(size))) {
      return Error(Reason::kValue, "it cannot be read: {}", std::strerror(errno));
    }

    // What parsing takes is paid for while it lasts.
    size_t charged = 0;
    const std::shared_ptr<void> refund(
        nullptr, [&](void*) { context_.account->Refund(kHostMemory, charged); });
    const auto make_room = [&](size_t more) {
      RETURN_IF_ERROR(context_.account->Charge(kHostMemory, more));
      charged += more;
      return absl::OkStatus();
    };
    const grpc::Slice slice(bytes->data(), size, grpc::Slice::STATIC_SLICE);
    ASSIGN_OR_RETURN(Model model, Import({&slice, 1}, {context_, Buffer::Owner::kModel, make_room,
                                                       path.parent_path(), note}));
    RETURN_IF_ERROR(InContext("config.pbtxt", Configure(config, model)));
    if (!IsCurrent(version)) return Error(Reason::kValue, "it changed while it was being read");
    return std::make_shared<const Model>(std::move(model));
  } catch (const std::bad_alloc&) {
    return Error(Reason::kOutOfMemory, "the server ran out of memory while it read it");
  }

  const RunContext& context_;
  Device& cpu_;
};

// What was served stays, so that a bad file does not take a model away from its callers.
void KeepServing(const ModelSet::Entry& old, ModelSet::Entry& entry) {
  const auto is_ready = [](const ModelSet::Entry& any, int64_t number) {
    return any.versions.contains(number) && any.versions.at(number).model.ok();
  };
  for (auto& [number, version] : entry.versions) {
    if (!version.model.ok() && is_ready(old, number)) version = old.versions.at(number);
  }
  if (is_ready(entry, entry.default_version) || !is_ready(old, old.default_version)) return;
  entry.default_version = old.default_version;
  entry.versions.emplace(old.default_version, old.versions.at(old.default_version));
}

}  // namespace

absl::StatusOr<ModelSet> ReadModels(const std::string& folder, const ModelSet& old,
                                    const RunContext& context, Device& cpu,
                                    bool& has_problems) try {
  std::map<std::string, std::vector<fs::path>> homes;
  // A link is followed once, so that pointing it elsewhere meanwhile cannot mix two sets.
  for (const fs::path& path : EntriesOf(fs::canonical(folder))) {
    std::error_code unknown;
    if (fs::is_directory(path, unknown)) {
      if (path.filename() != "lost+found") homes[path.filename()].push_back(path);
    } else if (absl::AsciiStrToLower(path.extension().string()) == ".onnx") {
      homes[path.stem()].push_back(path);
    }
  }

  ModelSet models{.device = &context.device, .generation = old.generation + 1};
  for (const auto& [name, paths] : homes) {
    const auto found = old.entries.find(name);
    const ModelSet::Entry* before = found != old.entries.end() ? &found->second : nullptr;
    const bool can_be_named = boost::locale::conv::utf_to_utf<char>(name) == name;
    ModelSet::Entry entry;
    if (!can_be_named) {
      entry.versions[1].model = Error(Reason::kValue, "its name is not UTF-8");
    } else if (paths.size() > 1) {
      entry.versions[1].model = Error(Reason::kValue, "{} and {} have the same name",
                                      paths[0].string(), paths[1].string());
    } else {
      entry = Reader(context, cpu).ReadEntry(paths[0], before);
    }
    RETURN_IF_ERROR(CheckNotStopped(context.stop));
    for (const auto& [number, version] : entry.versions) {
      if (version.model.ok()) continue;
      has_problems = true;
      Log(Level::kError, "model not loaded",
          {{"model", name},
           {"version", static_cast<uint64_t>(number)},
           {"message", std::string(version.model.status().message())}});
    }
    if (before != nullptr) KeepServing(*before, entry);
    if (can_be_named) models.entries.emplace(name, std::move(entry));
  }
  return models;
} catch (const fs::filesystem_error& error) {
  return Unreadable(error);
}

}  // namespace tensord::onnx
