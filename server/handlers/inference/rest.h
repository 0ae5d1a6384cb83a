// The REST form of the Open Inference Protocol: its paths, and the JSON of its calls.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/handlers/call.h"
#include "server/handlers/inference/metadata.h"

namespace tensord {

// In a request or a reply whose JSON is followed by tensors' bytes: the size of the JSON.
inline constexpr const char* kJsonSizeKey = "Inference-Header-Content-Length";

// What a call has in HTTP's headers, beside its bodies.
struct RestHeaders {
  ModelName model;
  // Of kJsonSizeKey. Each is empty if its body is all JSON.
  std::string request_json_size;
  std::string reply_json_size;
};

struct Route {
  // Of the gRPC method that does the same.
  const char* name;
  const char* verb;
  Outcome<> (*handler)(Call&, RestHeaders&);
};

// Null if there is none. Sets `model` if the path names one.
const Route* FindRoute(std::string_view path, ModelName& model);

// The body of a reply that reports a failure.
std::string ErrorAsJson(std::string_view message);

}  // namespace tensord
