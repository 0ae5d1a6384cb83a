// The flags and TENSORD_* variables that give the settings.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "server/settings.h"

namespace tensord {

// Prints and exits after --help, --version or a mistake.
Settings ParseFlags(int argc, char** argv);

// Each limit under its flag's name, in bytes, as a count, or in seconds rounded up.
std::map<std::string, uint64_t> LimitsByFlag(const Settings& settings);

}  // namespace tensord
