// What an operator can set, by flag or by TENSORD_* variable.
#pragma once

#include <cstddef>
#include <string>

namespace tensord {

struct Settings {
  std::string listen = "127.0.0.1:50051";
  bool insecure = false;
  int threads = 1;
  int workers = 1;
  std::string instruction_set;
  // 0 leaves each device its own default.
  size_t memory_limit = 0;
  size_t max_message_size = size_t{256} << 20;
  size_t cache_size = size_t{256} << 20;
  double drain_time = 25;
};

// Prints and exits after --help, --version or a mistake.
Settings ParseSettings(int argc, char** argv);

}  // namespace tensord
