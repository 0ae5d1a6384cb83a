// Why a call failed, for programs. Every error in tensord is an absl::Status that carries a Reason.
#pragma once

#include <string_view>

#include <absl/status/status.h>

namespace tensord {

// Numbered as the wire's ErrorReason.
enum class Reason {
  kUnspecified,
  kMalformed,
  kUnknownOp,
  kDType,
  kShape,
  kIndex,
  kValue,
  kDeviceMismatch,
  kDeviceNotFound,
  kSessionNotFound,
  kTensorNotFound,
  kGraphNotFound,
  kLimit,
  kOutOfMemory,
  kOverloaded,
  kDeviceLost,
  kDraining,
  kCredentials,
  kReadOnly,
  kTimeLimit,
  kSkipped,
  kMatrix,
  kStorage,
  kDamaged,
  kSessionHeld,
  kAlreadyDone,
  kModelNotFound,
  kModelNotReady,
};

// The status code follows from the reason; without one it is INTERNAL.
absl::Status MakeError(Reason reason, std::string_view message);

// kUnspecified for an error that has none, such as a broken connection.
Reason ReasonOf(const absl::Status& status);

}  // namespace tensord
