// What protobuf's parser has to say of a text.
#pragma once

#include <string>
#include <vector>

#include <fmt/format.h>
#include <google/protobuf/io/tokenizer.h>

namespace tensord {

struct TextErrors final : google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordWarning(int /*line*/, int /*column*/, absl::string_view message) override {
#else
  void AddWarning(int /*line*/, int /*column*/, const std::string& message) override {
#endif
    warnings.emplace_back(message);
  }

#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view message) override {
#else
  void AddError(int line, int column, const std::string& message) override {
#endif
    if (first.empty()) first = fmt::format("line {}, column {}: {}", line + 1, column + 1, message);
  }

  std::string first;
  std::vector<std::string> warnings;
};

}  // namespace tensord
