#include "client/cli/results.h"

#include <algorithm>
#include <set>

#include <absl/strings/escaping.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "kernels/core/memory.h"
#include "kernels/formats/array_text.h"
#include "kernels/formats/tensor_file.h"

namespace tensord {
namespace {

std::optional<FileFormat> FormatFor(const CommandLine& line, const std::string& path) {
  if (const std::optional<FileFormat> named = FormatOf(path)) return named;
  if (line.format) return line.format;
  return IsStream(path) ? std::optional(FileFormat::kNpy) : std::nullopt;
}

bool AnyFormat(const CommandLine& line, bool (*is)(FileFormat)) {
  return std::ranges::any_of(line.outputs, [&](const std::string& path) {
    const std::optional<FileFormat> format = FormatFor(line, path);
    return format && is(*format);
  });
}

// For the result at that place among those that are not stored.
const std::string& PathFor(const CommandLine& line, size_t index) {
  return line.outputs.at(WritesOneArchive(line) ? 0 : index);
}

absl::StatusOr<FileFormat> RequireFormat(const CommandLine& line, const std::string& path) {
  const std::optional<FileFormat> format = FormatFor(line, path);
  if (!format) {
    return Error(Reason::kValue,
                 "the name {} says no format; end it in one of .{}, or give --format", Quote(path),
                 fmt::join(kFormatNames, ", ."));
  }
  if (!line.format || line.format == format) return *format;
  return Error(Reason::kValue, "the name {} says another format than --format does", Quote(path));
}

absl::Status WriteFiles(const CommandLine& line, const std::vector<NamedResult>& results,
                        Drafts& drafts) {
  std::vector<NamedTensors> files;
  std::vector<TensorType> types;
  for (const NamedResult& result : results) {
    const auto* tensor = std::get_if<Tensor>(&result.tensor);
    if (tensor == nullptr) continue;
    if (files.empty() || !WritesOneArchive(line)) files.emplace_back();
    files.back().emplace(result.name, *tensor);
    types.push_back(tensor->type());
  }
  if (files.size() != line.outputs.size()) {
    return Error(Reason::kMalformed, "-o names {} for {}", Counted(line.outputs.size(), "file"),
                 Counted(types.size(), "result"));
  }
  RETURN_IF_ERROR(CheckFit(line, types));
  for (size_t i = 0; i < files.size(); ++i) {
    ASSIGN_OR_RETURN(const FileFormat format, RequireFormat(line, line.outputs[i]));
    RETURN_IF_ERROR(drafts.Write(
        line.outputs[i], [&](Sink sink) { return WriteTensorFile(format, files[i], sink); }));
  }
  return absl::OkStatus();
}

absl::Status PrintAsText(const CommandLine& line, const NamedResult& result) {
  const bool shorten = isatty(STDOUT_FILENO) != 0;
  if (const auto* stored = std::get_if<RemoteTensor>(&result.tensor)) {
    RETURN_IF_ERROR(Print(fmt::format("@{}: {} on {}, {}\n", absl::Utf8SafeCHexEscape(stored->name),
                                      ToString(stored->type), stored->device,
                                      FormatBytes(stored->type.bytes()))));
    return stored->content ? PrintElements(*stored->content, shorten, Print) : absl::OkStatus();
  }
  if (!line.outputs.empty()) return absl::OkStatus();
  if (line.name == "graph" || line.name == "call") {
    RETURN_IF_ERROR(Print(absl::Utf8SafeCHexEscape(result.name) + ": "));
  }
  return PrintTensor(std::get<Tensor>(result.tensor), shorten, Print);
}

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

// Leaves the object open, for one more field: values are written as they are formatted.
absl::Status PrintFieldsAnd(const Json& object, std::string_view key) {
  std::string text = Dump(object);
  text.pop_back();
  return Print(fmt::format("{}{}\"{}\":", text, object.empty() ? "" : ",", key));
}

absl::Status PrintAsJson(const Json& description, const std::optional<Tensor>& values) {
  if (!values) return Print(Dump(description));
  RETURN_IF_ERROR(PrintFieldsAnd(description, "values"));
  RETURN_IF_ERROR(WriteJsonArray(*values, Print));
  return Print("}");
}

absl::Status PrintAsJson(const CommandLine& line, const std::vector<NamedResult>& results,
                         const Json& more) {
  RETURN_IF_ERROR(PrintFieldsAnd(more, "tensors"));
  RETURN_IF_ERROR(Print("["));
  size_t written = 0;
  for (const NamedResult& result : results) {
    if (&result != results.data()) RETURN_IF_ERROR(Print(","));
    if (const auto* stored = std::get_if<RemoteTensor>(&result.tensor)) {
      Json description = Describe(result.name, stored->type);
      description.update({{"stored_as", stored->name}, {"device", stored->device}});
      RETURN_IF_ERROR(PrintAsJson(description, stored->content));
      continue;
    }
    const auto& tensor = std::get<Tensor>(result.tensor);
    Json description = Describe(result.name, tensor.type());
    if (!line.outputs.empty()) description["file"] = PathFor(line, written++);
    RETURN_IF_ERROR(
        PrintAsJson(description, line.outputs.empty() ? std::optional(tensor) : std::nullopt));
  }
  return Print("]}\n");
}

}  // namespace

std::filesystem::path Canonical(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
}

bool WritesOneArchive(const CommandLine& line) {
  return line.outputs.size() == 1 && AnyFormat(line, IsArchive);
}

bool UsesNames(const CommandLine& line) { return line.json || AnyFormat(line, IsArchive); }

bool MayNotFit(const CommandLine& line) { return AnyFormat(line, HasLimits); }

absl::Status CheckOutputs(const CommandLine& line) {
  std::set<std::filesystem::path> files;
  for (const std::string& path : line.outputs) {
    RETURN_IF_ERROR(CheckWritable(path));
    RETURN_IF_ERROR(RequireFormat(line, path).status());
    if (path == "-" && line.json) {
      return Error(Reason::kMalformed, "--json and a file cannot share standard output");
    }
    if (!IsStream(path) && !files.insert(Canonical(path)).second) {
      return Error(Reason::kMalformed,
                   "two results would be written to {}; an archive that is named once takes all",
                   path);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFit(const CommandLine& line, const std::vector<TensorType>& types) {
  for (size_t i = 0; i < types.size(); ++i) {
    const std::string& path = PathFor(line, i);
    ASSIGN_OR_RETURN(const FileFormat format, RequireFormat(line, path));
    RETURN_IF_ERROR(InContext("cannot write " + path, CheckFits(format, types[i])));
  }
  return absl::OkStatus();
}

absl::Status Deliver(const CommandLine& line, const std::vector<NamedResult>& results,
                     const Json& more) {
  Drafts drafts;
  if (!line.outputs.empty()) RETURN_IF_ERROR(WriteFiles(line, results, drafts));
  if (line.json) {
    RETURN_IF_ERROR(PrintAsJson(line, results, more));
  } else {
    for (const NamedResult& result : results) RETURN_IF_ERROR(PrintAsText(line, result));
  }
  RETURN_IF_ERROR(FlushPrinted());
  return drafts.Commit();
}

absl::Status Deliver(const CommandLine& line, const std::vector<NamedResult>& results) {
  return Deliver(line, results, Json::object());
}

Json Describe(const std::string& name, const TensorType& type) {
  return {{"name", name}, {"dtype", NameOf(type.dtype)}, {"shape", type.shape}};
}

absl::Status PrintJson(const Json& json) { return Print(Dump(json) + '\n'); }

}  // namespace tensord
