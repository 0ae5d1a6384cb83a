// Whole files, with errors that say which file and why.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"

namespace tensord {

// Of at most 2 GiB. "-" is standard input.
absl::StatusOr<std::string> ReadFile(const std::string& path);

// The same for UTF-8 text, without the byte order mark that some editors add.
absl::StatusOr<std::string> ReadText(const std::string& path);

// ReadFile without the copy or the limit, if it is a regular file.
absl::StatusOr<BufferPtr> MapFile(const std::string& path);

// Fails if WriteFile surely would.
absl::Status CheckWritable(const std::string& path);

// "-" is standard output. A file that was there stays whole until the new one is.
absl::Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace tensord
