#include "kernels/core/errors.h"

#include <absl/strings/cord.h>
#include <absl/strings/escaping.h>

namespace tensord {
namespace {

constexpr absl::string_view kReasonPayload = "tensord-reason";

absl::StatusCode CodeOf(Reason reason) {
  using Code = absl::StatusCode;
  if (reason == Reason::kUnspecified) return Code::kInternal;
  if (reason <= Reason::kDeviceMismatch || reason == Reason::kMatrix) return Code::kInvalidArgument;
  if (reason <= Reason::kGraphNotFound || reason == Reason::kModelNotFound) return Code::kNotFound;
  if (reason <= Reason::kOverloaded) return Code::kResourceExhausted;
  if (reason <= Reason::kDraining || reason == Reason::kSessionHeld) return Code::kUnavailable;
  if (reason == Reason::kStorage || reason == Reason::kModelNotReady)
    return Code::kFailedPrecondition;
  if (reason == Reason::kDamaged) return Code::kDataLoss;
  if (reason == Reason::kAlreadyDone) return Code::kAlreadyExists;
  if (reason == Reason::kCredentials) return Code::kUnauthenticated;
  if (reason == Reason::kReadOnly) return Code::kPermissionDenied;
  return reason == Reason::kTimeLimit ? Code::kDeadlineExceeded : Code::kAborted;
}

}  // namespace

absl::Status MakeError(Reason reason, std::string_view message) {
  absl::Status status(CodeOf(reason), {message.data(), message.size()});
  status.SetPayload(kReasonPayload, absl::Cord(std::string(1, static_cast<char>(reason))));
  return status;
}

Reason ReasonOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kReasonPayload);
  return payload ? static_cast<Reason>((*payload)[0]) : Reason::kUnspecified;
}

absl::Status InContext(std::string_view context, const absl::Status& status) {
  if (status.ok() || context.empty()) return status;
  absl::Status result(status.code(), fmt::format("{}: {}", context, std::string(status.message())));
  if (auto reason = status.GetPayload(kReasonPayload)) result.SetPayload(kReasonPayload, *reason);
  return result;
}

std::string Shorten(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  size_t end = limit - 3;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not inside a character.
  return std::string(text.substr(0, end)) + "...";
}

std::string Counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string Quote(std::string_view text) {
  return '"' + absl::Utf8SafeCHexEscape(Shorten(text, 80)) + '"';
}

}  // namespace tensord
