// How a test steers and watches the emulator's libraries. driver.cc lists the variables.
#pragma once

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace emulator {

inline size_t Setting(const char* name, size_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

// Adds a line to the file that `variable` names, if it is set.
inline void Note(const char* variable, const std::string& line) {
  if (const char* log = std::getenv(variable)) std::ofstream(log, std::ios::app) << line + '\n';
}

// Begins a call that can take long on a real machine.
inline void SlowCall(const char* name) {
  Note("EMULATOR_SLOW_LOG", name);
  const char* gate = std::getenv("EMULATOR_GATE");
  while (gate != nullptr && std::filesystem::exists(gate)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace emulator
