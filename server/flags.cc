#include "server/flags.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <regex>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <sys/un.h>

#include "kernels/core/errors.h"
#include "proto/address.h"
#include "server/process.h"

namespace tensord {
namespace {

constexpr size_t kLongestValue = 64;

// A kind of number that a flag takes.
struct Quantity {
  const char* name;
  std::map<std::string, double> units;
  double low;
  double high;
  const char* expected;
  bool whole = false;

  // Turns a number with a unit into a plain one. CLI11's own refuses 1.5GiB.
  std::string operator()(std::string& text) const {
    std::smatch parts;
    // A regular expression takes stack for each character.
    const bool matches =
        text.size() <= kLongestValue &&
        std::regex_match(text, parts, std::regex(R"((\d{1,18}(?:\.\d{1,9})?) ?(\w*))"));
    const auto unit = matches ? units.find(absl::AsciiStrToLower(parts.str(2))) : units.end();
    const double value = unit == units.end() ? -1 : std::stod(parts[1]) * unit->second;
    if (value < low || value > high || (whole && value != std::floor(value))) {
      return fmt::format("expected {}, not {}", expected, Shorten(text, kLongestValue));
    }
    text = std::to_string(std::llround(value));
    return "";
  }
};

Quantity Count(double high, const char* expected) {
  return {"N", {{"", 1}}, 1, high, expected, true};
}

Quantity Size(double low, double high, const char* expected) {
  std::map<std::string, double> units = {{"", 1}, {"b", 1}};
  int power = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "b"] = std::pow(1000, power);
    units[prefix + "i"] = units[prefix + "ib"] = std::pow(1024, power++);
  }
  return {"SIZE", units, low, high, expected};
}

// In milliseconds.
Quantity Time(double low, const char* expected) {
  return {"TIME",
          {{"ms", 1}, {"", 1e3}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}},
          low,
          365 * 86400e3,
          expected};
}

template <class Value>
struct Limit {
  const char* name;
  Value Settings::*value;
  Quantity quantity;
  const char* help;
};

std::vector<Limit<size_t>> SizesAndCounts() {
  const Quantity threads = Count(4096, "a whole number from 1 to 4096");
  const Quantity count = Count(1e9, "a whole number from 1 to 1000000000");
  const Quantity memory = Size(0x1p10, 0x1p58, "a size of 1KiB or more, such as 512MiB");
  const Quantity size = Size(0, 0x1p58, "a size, such as 64MiB");
  return {
      {"threads", &Settings::threads, threads,
       "Threads that one CPU kernel runs on (default: the cores)"},
      {"workers", &Settings::workers, threads,
       "Long calls that run at once (default: the cores, at least 4)"},
      {"tenants", &Settings::tenants, count,
       "How many have a guaranteed share of memory and workers (default: those of --tokens, or 8 "
       "with client certificates alone)"},
      {"max-connections", &Settings::max_connections, count,
       "Open at once (default: 65536; always less than the process may open)"},
      {"memory-limit", &Settings::host_memory_limit, memory,
       "For each device (default: 3/4 of the host's memory, 15/16 of a GPU's)"},
      {"tenant-memory-limit", &Settings::tenant_memory_limit, memory,
       "For one tenant on each device (default: all of memory-limit)"},
      {"state-limit", &Settings::state_limit, size,
       "For all that state-dir holds (default: half of its disk)"},
      {"tenant-state-limit", &Settings::tenant_state_limit, size,
       "For one tenant in state-dir (default: state-limit divided by the tenants)"},
      {"max-message-size", &Settings::max_message_size,
       Size(0x1p16, 2000 * 0x1p20, "a size from 64KiB to 2000MiB"),
       "Largest request or reply, up to 2000MiB (default: 256MiB)"},
      {"cache-size", &Settings::cache_size, size,
       "For graphs and their plans, half each (default: 1/16 of memory-limit, at most 256MiB)"},
      {"max-queue-size", &Settings::max_queue_size, size,
       "For the requests that wait, shared among tenants (default: 1/4 of memory-limit)"},
      {"max-queue-length", &Settings::max_queue_length, count,
       "A tenant's calls that wait (default: 1024)"},
      {"max-receiving", &Settings::max_receiving, count,
       "A tenant's requests that are received at once (default: 2 to 16, by memory-limit)"},
      {"max-sessions", &Settings::max_sessions, count, "A tenant's open sessions (default: 1024)"},
      {"max-streams", &Settings::max_streams, count,
       "A tenant's open streams, uploads and downloads (default: 256)"},
      {"max-tensors", &Settings::max_tensors, count,
       "A tenant's resident tensors (default: 100000)"},
  };
}

std::vector<Limit<Settings::Duration>> Times() {
  const Quantity time = Time(1, "a time from 1ms to 365d, such as 30s or 10m");
  return {
      {"max-queue-time", &Settings::max_queue_time, time,
       "How long a call waits for its turn (default: 2m)"},
      {"max-run-time", &Settings::max_run_time, time,
       "How long one op or graph runs (default: 10m)"},
      {"max-stall-time", &Settings::max_stall_time, time,
       "How long a client may take to send a request or to read a reply (default: 5m)"},
      {"default-lease", &Settings::default_lease, time,
       "How long a session outlives its last call, unless it asks (default: 10m)"},
      {"max-lease", &Settings::max_lease, time,
       "The longest lease that a session gets (default: 1d)"},
      {"drain-time", &Settings::drain_time, Time(0, "a time of at most 365d, such as 25s"),
       "How long running calls, and saving sessions, get after SIGTERM (default: 25s)"},
  };
}

void CheckHostAndPort(const char* flag, const std::string& address, const char* expected) {
  constexpr size_t kLongestAddress = 300;
  std::smatch parts;
  if (address.size() > kLongestAddress ||
      !std::regex_match(address, parts, std::regex(R"(.+:(\d{1,5}))")) ||
      std::stoi(parts[1]) > 65535) {
    throw CLI::ValidationError(
        flag, fmt::format("expected {}, not {}", expected, Shorten(address, kLongestValue)));
  }
}

void CheckAddresses(const Settings& settings) {
  if (settings.http_listen.starts_with(kUnixScheme)) {
    throw CLI::ValidationError("--http-listen", "expected HOST:PORT, not a Unix socket");
  }
  if (!settings.http_listen.empty()) {
    CheckHostAndPort("--http-listen", settings.http_listen, "HOST:PORT");
  }
  if (!settings.metrics_listen.empty()) {
    CheckHostAndPort("--metrics-listen", settings.metrics_listen, "HOST:PORT");
  }
  if (!settings.listen.starts_with(kUnixScheme)) {
    CheckHostAndPort("--listen", settings.listen, "HOST:PORT or unix:PATH");
  } else if (const size_t size = settings.listen.size() - kUnixScheme.size();
             size == 0 || size >= sizeof sockaddr_un::sun_path) {
    throw CLI::ValidationError(
        "--listen", fmt::format("the path after unix: has 1 to {} bytes, and this one has {}",
                                sizeof sockaddr_un::sun_path - 1, size));
  }
}

void CheckSecurity(const char* flag, const std::string& address, const Settings& settings) {
  if (address.empty() || IsLocal(address) || settings.insecure) return;
  if (settings.tokens.empty() && settings.tls_client_ca.empty()) {
    throw CLI::ValidationError(
        flag,
        "anyone who can reach " + address +
            " could use this server; add --tokens or --tls-client-ca, or --insecure to allow it");
  }
  if (settings.tls_cert.empty()) {
    throw CLI::ValidationError(
        "--tokens", "tokens and tensors would travel to " + address +
                        " unencrypted; add --tls-cert and --tls-key, or --insecure to allow it");
  }
}

// CLI11 takes an empty variable for none, and one left empty by mistake must not turn a defence
// off.
void CheckNoFileIsBlank(const CLI::App& app) {
  for (const CLI::Option* flag : app.get_options()) {
    const char* variable = std::getenv(flag->get_envname().c_str());
    const bool blank =
        flag->count() > 0 ? flag->results()[0].empty() : variable != nullptr && *variable == '\0';
    if (blank && flag->get_type_name() == "FILE") {
      throw CLI::ValidationError(flag->get_name() + " or " + flag->get_envname(),
                                 "expected a file, and it is empty");
    }
  }
}

// Current releases of CLI11 pass over a variable that is not valid, and the default would hold.
void ApplySkippedVariables(CLI::App& app) {
  for (CLI::Option* flag : app.get_options()) {
    const char* variable = std::getenv(flag->get_envname().c_str());
    if (flag->count() > 0 || variable == nullptr || *variable == '\0') continue;
    flag->add_result(variable)->run_callback();
  }
}

void AddFlags(CLI::App& app, Settings& settings) {
  app.add_option("--listen", settings.listen,
                 "HOST:PORT, where port 0 is any free one, or unix:PATH")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_option("--http-listen", settings.http_listen,
                 "HOST:PORT for the REST form of the Open Inference Protocol")
      ->type_name("ADDRESS");
  app.add_option("--metrics-listen", settings.metrics_listen,
                 "HOST:PORT for /metrics and /healthz, over HTTP")
      ->type_name("ADDRESS");
  app.add_option("--log-level", settings.log_level,
                 "At debug, every call is logged; at info, those that fail")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}))
      ->capture_default_str();
  app.add_option("--instruction-set", settings.instruction_set,
                 "For the CPU kernels, such as AVX2 (default: the best there is)")
      ->type_name("NAME");
  app.add_flag(
      "--grow-windows", settings.grow_windows,
      "Receives faster from distant clients, but each waiting call may hold 32MiB uncounted");
  app.add_option("--state-dir", settings.state_dir,
                 "Where sessions outlive the server, or none (default: $XDG_STATE_HOME/tensord)")
      ->type_name("DIR")
      ->check(
          [](const std::string& text) { return text.empty() ? "expected a folder or none" : ""; });
  app.add_option(
         "--preload", settings.preload,
         "Serves its .npy, .npz and .safetensors files as shared/NAME; SIGHUP reads it again")
      ->type_name("DIR");
  app.add_option("--models", settings.models,
                 "Serves its NAME.onnx and NAME/VERSION/model.onnx; SIGHUP reads it again")
      ->type_name("DIR");
  app.add_option("--preload-device", settings.preload_device,
                 "Where those tensors and models live (default: the first GPU, else the CPU)")
      ->type_name("NAME");

  app.option_defaults()->group("Security");
  const auto add_file = [&](const char* name, std::string& path, const char* help) {
    return app.add_option(name, path, help)->type_name("FILE");
  };
  add_file("--tokens", settings.tokens, "Requires a bearer token. Each line is TENANT TOKEN");
  CLI::Option* cert = add_file("--tls-cert", settings.tls_cert, "Serves TLS, with this PEM chain");
  cert->needs(add_file("--tls-key", settings.tls_key, "The certificate's PEM key")->needs(cert));
  add_file("--tls-client-ca", settings.tls_client_ca,
           "Requires a client certificate signed by one of these")
      ->needs(cert);
  app.add_flag("--insecure", settings.insecure,
               "Allows an address beyond loopback with no credentials, or with no TLS");

  app.option_defaults()->group("Limits");
  const auto add_limits = [&](const auto& limits) {
    for (const auto& limit : limits) {
      app.add_option(std::string("--") + limit.name, settings.*limit.value, limit.help)
          ->transform(CLI::Validator(limit.quantity, ""))
          ->type_name(limit.quantity.name);
    }
  };
  add_limits(SizesAndCounts());
  add_limits(Times());
}

// Of the disk that the folder is on, or will be on.
size_t DiskCapacity(std::filesystem::path folder) {
  std::error_code error;
  while (!exists(folder, error) && folder.has_relative_path()) folder = folder.parent_path();
  const size_t capacity = space(folder, error).capacity;
  return error || capacity == 0 ? SIZE_MAX : capacity;
}

// The defaults that follow from the machine, or from other flags.
void DeriveDefaults(const CLI::App& app, Settings& settings) {
  const auto unless_given = [&](const char* flag, size_t& setting, size_t value) {
    if (app.count(flag) == 0) setting = value;
  };
  const size_t cores = HostCores();
  unless_given("--threads", settings.threads, cores);
  unless_given("--workers", settings.workers, std::max<size_t>(cores, 4));
  // An authority does not say how many certificates it has signed.
  constexpr size_t kCertificateHolders = 8;
  unless_given("--tenants", settings.tenants, settings.tokens.empty() ? kCertificateHolders : 0);
  if (settings.tokens.empty() && settings.tls_client_ca.empty()) settings.tenants = 1;
  unless_given("--max-connections", settings.max_connections, 1 << 16);
  // The rest is for gRPC, CUDA, preloading and the metrics port.
  const size_t files = MaxOpenFiles();
  settings.max_connections = std::min(settings.max_connections,
                                      files - std::min(files - 1, std::max<size_t>(files / 4, 32)));
  if (app.count("--memory-limit") > 0) settings.gpu_memory_limit = settings.host_memory_limit;
  unless_given("--memory-limit", settings.host_memory_limit, HostMemory() / 4 * 3);
  const size_t memory = settings.host_memory_limit;
  unless_given("--cache-size", settings.cache_size, std::min<size_t>(memory / 16, 256 << 20));
  unless_given("--max-queue-size", settings.max_queue_size, memory / 4);
  unless_given("--max-receiving", settings.max_receiving,
               std::clamp<size_t>(memory / 4 / settings.max_message_size, 2, 16));
  settings.default_lease = std::min(settings.default_lease, settings.max_lease);

  std::string& state = settings.state_dir;
  if (state.empty()) state = UserFolder("XDG_STATE_HOME", ".local/state");
  if (state == "none") state.clear();
  if (!state.empty()) state = std::filesystem::absolute(state);
  unless_given("--state-limit", settings.state_limit, state.empty() ? 0 : DiskCapacity(state) / 2);
}

}  // namespace

std::map<std::string, uint64_t> LimitsByFlag(const Settings& settings) {
  std::map<std::string, uint64_t> limits;
  for (const auto& limit : SizesAndCounts()) limits[limit.name] = settings.*limit.value;
  for (const auto& limit : Times()) {
    limits[limit.name] = std::chrono::ceil<std::chrono::seconds>(settings.*limit.value).count();
  }
  if (settings.tenant_memory_limit == SIZE_MAX) {
    limits["tenant-memory-limit"] = settings.host_memory_limit;
  }
  limits["tenant-state-limit"] = settings.state_share();
  return limits;
}

Settings ParseFlags(int argc, char** argv) {
  Settings settings;
  CLI::App app("Serves tensor ops and graphs over gRPC, on this machine's CPU and GPUs.",
               "tensord");
  AddFlags(app, settings);
  for (CLI::Option* flag : app.get_options()) {
    if (flag == app.get_help_ptr()) continue;
    const std::string name = absl::StrReplaceAll(flag->get_single_name(), {{"-", "_"}});
    flag->envname("TENSORD_" + absl::AsciiStrToUpper(name));
  }
  app.set_version_flag("--version", "tensord " TENSORD_VERSION)->group("Options");
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return std::string(error.what()) + "\nSee --help, and check any TENSORD_* variables.\n";
  });
  try {
    app.parse(argc, argv);
    ApplySkippedVariables(app);
    CheckNoFileIsBlank(app);
    CheckAddresses(settings);
    CheckSecurity("--listen", settings.listen, settings);
    CheckSecurity("--http-listen", settings.http_listen, settings);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  DeriveDefaults(app, settings);
  return settings;
}

}  // namespace tensord
