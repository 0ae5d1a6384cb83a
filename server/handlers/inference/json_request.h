// The bodies of REST requests.
#pragma once

#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "inference/inference.pb.h"

namespace tensord {

// As the gRPC form has it, with the elements left where they came.
struct JsonRequest {
  struct Content {
    // The text of `data`, or raw elements. Empty if the input has neither.
    std::string_view bytes;
    bool is_binary = false;
  };

  // Whether an output of the reply is to follow the JSON, as raw elements.
  bool WantsBinary(int output) const;

  inference::ModelInferRequest request;
  // By input.
  std::vector<Content> contents;
};

// `binary` is what follows the JSON. The result refers to both.
absl::StatusOr<JsonRequest> ParseInferRequest(std::string_view json, std::string_view binary);

// Whether it asks only for the models that are ready. It may be empty.
absl::StatusOr<bool> ParseIndexRequest(std::string_view json);

}  // namespace tensord
