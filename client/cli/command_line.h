// tensorctl's commands and flags.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/formats/tensor_file.h"

namespace tensord {

struct CommandLine {
  std::string name;
  absl::Status (*command)(const CommandLine&) = nullptr;

  std::string server;
  std::string session;
  std::string token_file;
  bool insecure = false;
  bool tls = false;
  std::string tls_ca;
  std::string client_cert;
  std::string client_key;
  // In seconds; 0 for none.
  double timeout = 0;
  double lease = 0;
  std::optional<uint16_t> retries;
  std::string healthz;

  std::string device;
  // The name of an op, a model, a tensor or a file.
  std::string subject;
  std::vector<std::string> operands;
  std::vector<std::string> attributes;
  TableOptions table;
  std::vector<std::string> outputs;
  // Of outputs whose names say none.
  std::optional<FileFormat> format;
  std::vector<std::string> store_as;
  std::vector<std::string> release;
  size_t inline_limit = 0;
  bool stats = false;
  bool json = false;
  bool dot = false;
  bool shared = false;
  bool keep_going = false;
};

// Prints and exits after --help, --version or a mistake.
CommandLine ParseCommandLine(int argc, char** argv);

// A line of a file for `stream`: `run`, `graph` or `call`, without the flags of a connection.
absl::StatusOr<CommandLine> ParseStreamLine(const std::string& text);

}  // namespace tensord
