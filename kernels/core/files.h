// Whole files, with errors that say which file and why.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"

namespace tensord {

// Of at most 2 GiB. "-" is standard input.
absl::StatusOr<std::string> ReadFile(const std::string& path);

// UTF-8 text, without the byte order mark that some programs add.
absl::StatusOr<std::string_view> AsText(std::string_view bytes);
absl::StatusOr<std::string> ReadText(const std::string& path);

// ReadFile without the copy or the limit, if it is a regular file.
absl::StatusOr<BufferPtr> MapFile(const std::string& path);

// Takes bytes, a piece at a time.
using Sink = absl::FunctionRef<absl::Status(std::string_view)>;
// Gives all of a file's bytes to a sink.
using Content = absl::FunctionRef<absl::Status(Sink)>;

// Standard output as a sink.
absl::Status Print(std::string_view text);
absl::Status FlushPrinted();

// Whether it is "-", a pipe or a device, which is written to and cannot be replaced.
bool IsStream(const std::string& path);

// Fails if writing it surely would.
absl::Status CheckWritable(const std::string& path);

// New contents for files. Until Commit, each stays as it was; only a stream is written at once.
class Drafts {
 public:
  Drafts() = default;
  Drafts(const Drafts&) = delete;
  Drafts& operator=(const Drafts&) = delete;
  ~Drafts();

  // "-" is standard output. A link is followed, and a file keeps its permissions.
  absl::Status Write(const std::string& path, Content content);

  // Only if every Write has succeeded.
  absl::Status Commit();

 private:
  struct Draft {
    std::string name;
    std::string target;
  };

  std::vector<Draft> drafts_;
};

// One draft, committed.
absl::Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace tensord
