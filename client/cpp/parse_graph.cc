#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include "kernels/core/errors.h"
#include "proto/text_errors.h"
#include "tensord/client.h"

namespace tensord {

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
  TextErrors error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (parser.ParseFromString(source, &graph)) return graph;
  return Error(Reason::kMalformed, "not a graph in protobuf's text format: {}", error.first);
}

}  // namespace tensord
