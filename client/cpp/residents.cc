#include "client/cpp/residents.h"

#include <utility>

#include "proto/codec.h"

namespace tensord::detail {

absl::StatusOr<RemoteTensor> ToRemote(const v1::ResidentTensor& described) {
  ASSIGN_OR_RETURN(TensorType type, DecodeType(described.tensor()));
  return RemoteTensor{.name = described.name(),
                      .type = std::move(type),
                      .device = described.device(),
                      .durable = described.durable()};
}

absl::StatusOr<std::vector<RemoteTensor>> ListTensors(const Connection& connection,
                                                      Timeout timeout) {
  ASSIGN_OR_RETURN(const v1::GetSessionResponse response,
                   connection.Ask<v1::GetSessionResponse>(TENSORD_METHOD("GetSession"),
                                                          v1::GetSessionRequest(), timeout));
  std::vector<RemoteTensor> tensors;
  for (const v1::ResidentTensor& described : response.tensors()) {
    ASSIGN_OR_RETURN(tensors.emplace_back(), ToRemote(described));
  }
  return tensors;
}

}  // namespace tensord::detail
