#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include "kernels/core/errors.h"
#include "tensord/client.h"

namespace tensord {
namespace {

struct FirstError final : google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view message) override {
#else
  void AddError(int line, int column, const std::string& message) override {
#endif
    if (text.empty()) text = fmt::format("line {}, column {}: {}", line + 1, column + 1, message);
  }
  std::string text;
};

}  // namespace

absl::StatusOr<v1::Graph> ParseGraph(std::string_view text) {
  const std::string source(absl::StripPrefix({text.data(), text.size()}, "\xEF\xBB\xBF"));
  if (source.find('\0') != std::string::npos) {
    return Error(Reason::kMalformed, "the graph is not UTF-8 text; save it as UTF-8");
  }
  v1::Graph graph;
  const absl::string_view start = absl::StripLeadingAsciiWhitespace(source);
  if (absl::StartsWith(start, "/")) {
    return Error(Reason::kMalformed, "JSON has no comments, and the text format's start with #");
  }
  if (absl::StartsWith(start, "{")) {
    const auto status = google::protobuf::util::JsonStringToMessage(source, &graph);
    if (status.ok()) return graph;
    return Error(Reason::kMalformed, "not a graph in JSON: {}", std::string(status.message()));
  }
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (parser.ParseFromString(source, &graph)) return graph;
  return Error(Reason::kMalformed, "not a graph in protobuf's text format: {}", error.text);
}

}  // namespace tensord
