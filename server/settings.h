// What an operator can set.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

namespace tensord {

using Clock = std::chrono::steady_clock;

struct Settings {
  using Duration = std::chrono::milliseconds;

  std::string listen = "127.0.0.1:50051";
  std::string http_listen;
  std::string metrics_listen;
  std::string log_level = "info";
  std::string instruction_set;
  bool grow_windows = false;
  std::string preload;
  std::string preload_device;
  std::string models;
  // Absolute. Empty if sessions live in memory only.
  std::string state_dir;

  bool insecure = false;
  // Files.
  std::string tokens;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;

  size_t threads = 1;
  size_t workers = 1;
  // Those that have a share. ParseFlags leaves it zero if the tokens file is to tell.
  size_t tenants = 1;
  size_t max_connections = 0;

  size_t host_memory_limit = 0;
  size_t gpu_memory_limit = SIZE_MAX;
  size_t tenant_memory_limit = SIZE_MAX;
  size_t max_message_size = size_t{256} << 20;
  size_t cache_size = 0;
  size_t max_queue_size = 0;
  size_t state_limit = SIZE_MAX;
  size_t tenant_state_limit = SIZE_MAX;

  // These are for each tenant.
  size_t max_queue_length = 1024;
  size_t max_receiving = 0;
  size_t max_sessions = 1024;
  size_t max_streams = 256;
  size_t max_tensors = 100'000;

  Duration max_queue_time = std::chrono::minutes(2);
  Duration max_run_time = std::chrono::minutes(10);
  Duration max_stall_time = std::chrono::minutes(5);
  Duration default_lease = std::chrono::minutes(10);
  Duration max_lease = std::chrono::hours(24);
  Duration drain_time = std::chrono::seconds(25);

  // How much of the state-dir one tenant may fill.
  size_t state_share() const {
    return tenant_state_limit != SIZE_MAX ? tenant_state_limit : state_limit / tenants;
  }
  // How many calls of each lane a tenant may run whatever the others do.
  size_t worker_share() const { return std::max<size_t>(workers / tenants, 1); }
  // How many may then run in a lane. Past this, more threads would only slow all of them.
  size_t most_workers() const {
    constexpr size_t kMostAdded = 64;
    return workers + std::min((tenants - 1) * worker_share(), std::max(workers, kMostAdded));
  }
};

// "0.25 s"
std::string FormatDuration(Settings::Duration duration);

}  // namespace tensord
