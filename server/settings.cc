#include "server/settings.h"

#include <fmt/format.h>

namespace tensord {

std::string FormatDuration(Settings::Duration duration) {
  return fmt::format("{} s", std::chrono::duration<double>(duration).count());
}

}  // namespace tensord
