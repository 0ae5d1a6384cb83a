// Where a command's tensors go: to the files of -o, or to standard output, as text or as JSON.
#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include <absl/status/status.h>
#include <nlohmann/json_fwd.hpp>

#include "client/cli/command_line.h"
#include "tensord/client.h"

namespace tensord {

using Json = nlohmann::ordered_json;

struct NamedResult {
  std::string name;
  std::variant<Tensor, RemoteTensor> tensor;
};

// The same for any two names of a file.
std::filesystem::path Canonical(const std::string& path);

// Whether all results go into one file, by their names.
bool WritesOneArchive(const CommandLine& line);

// Whether the results' names will be shown or saved.
bool UsesNames(const CommandLine& line);

// Fails unless each file of -o has a format, can be written and comes once.
absl::Status CheckOutputs(const CommandLine& line);

// Fails unless the files of -o can hold results of these types. That is sure unless MayNotFit.
absl::Status CheckFit(const CommandLine& line, const std::vector<TensorType>& types);
bool MayNotFit(const CommandLine& line);

// No file changes unless all of it succeeds. With --json, the object also has the fields of `more`.
absl::Status Deliver(const CommandLine& line, const std::vector<NamedResult>& results,
                     const Json& more);
absl::Status Deliver(const CommandLine& line, const std::vector<NamedResult>& results);

// {"name": "y", "dtype": "float32", "shape": [2, 3]}
Json Describe(const std::string& name, const TensorType& type);

// On one line.
absl::Status PrintJson(const Json& json);

}  // namespace tensord
