// The server's log: one JSON object a line, on standard error. Values are escaped, so that no text
// can forge a field or a line.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace tensord {

enum class Level { kDebug, kInfo, kWarning, kError };

using LogField = std::pair<const char*, std::variant<std::string_view, double, uint64_t>>;

// Never waits. If standard error falls behind, the oldest lines are dropped.
void Log(Level level, const char* event, std::initializer_list<LogField> fields = {});

bool IsLogged(Level level);

void StartLog(const std::string& level);

// Writes what is left. Returns false if standard error has not taken that within a second. A thread
// then still waits for it, and only _Exit can end the process.
bool FinishLog();

}  // namespace tensord
