// What the server says of resident tensors.
#pragma once

#include <vector>

#include "client/cpp/connection.h"
#include "tensord/client.h"

namespace tensord::detail {

absl::StatusOr<RemoteTensor> ToRemote(const v1::ResidentTensor& described);

// The connection's session's, or with no session the operator's.
absl::StatusOr<std::vector<RemoteTensor>> ListTensors(const Connection& connection,
                                                      Timeout timeout);

}  // namespace tensord::detail
