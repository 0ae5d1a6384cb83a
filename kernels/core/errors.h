// Making errors and passing them on.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/format.h>

#include "kernels/core/reason.h"

namespace tensord {

template <class... Args>
absl::Status Error(Reason reason, fmt::format_string<Args...> format, Args&&... args) {
  return MakeError(reason, fmt::format(format, std::forward<Args>(args)...));
}

// The same error, its message led by "context: " unless that is empty.
absl::Status InContext(std::string_view context, const absl::Status& status);

// At most `limit` bytes of UTF-8 text, ending in "..." if it was cut.
std::string Shorten(std::string_view text, size_t limit);

// "1 operand", "2 operands"
std::string Counted(size_t count, std::string_view noun);

// A caller's text as it may appear in a message: quoted, escaped and short.
std::string Quote(std::string_view text);

}  // namespace tensord

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define TENSORD_JOIN_TOKENS(a, b) a##b
#define TENSORD_RESULT_AT(line) TENSORD_JOIN_TOKENS(result_at_, line)

// ASSIGN_OR_RETURN(const Shape shape, BroadcastShapes(a, b));
#define ASSIGN_OR_RETURN(target, expression)                                          \
  auto TENSORD_RESULT_AT(__LINE__) = (expression);                                    \
  if (!TENSORD_RESULT_AT(__LINE__).ok()) return TENSORD_RESULT_AT(__LINE__).status(); \
  target = *std::move(TENSORD_RESULT_AT(__LINE__))  // NOLINT(bugprone-macro-parentheses)
