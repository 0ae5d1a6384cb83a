#include "server/settings.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <regex>
#include <thread>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

namespace tensord {
namespace {

// Turns a number with one of `units` into a plain one within bounds. CLI11's own refuses 1.5GiB.
CLI::Validator Quantity(const std::map<std::string, double>& units, double low, double high,
                        const std::string& expected) {
  const auto convert = [=](std::string& text) {
    std::smatch parts;
    const bool matches =
        std::regex_match(text, parts, std::regex(R"((\d{1,18}(?:\.\d{1,9})?) ?(\w*))"));
    const auto unit = matches ? units.find(absl::AsciiStrToLower(parts.str(2))) : units.end();
    const double value = unit == units.end() ? -1 : std::stod(parts[1]) * unit->second;
    if (value < low || value > high) return "expected " + expected + ", not " + text;
    text = units.contains("s") ? std::to_string(value) : std::to_string(std::llround(value));
    return std::string();
  };
  return {convert, ""};
}

CLI::Validator Size(double low, double high, const std::string& expected) {
  std::map<std::string, double> units = {{"", 1}, {"b", 1}};
  int power = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "b"] = std::pow(1000, power);
    units[prefix + "i"] = units[prefix + "ib"] = std::pow(1024, power++);
  }
  return Quantity(units, low, high, expected);
}

void CheckAddress(const Settings& settings) {
  if (settings.listen.starts_with("unix:")) return;
  std::smatch parts;
  if (!std::regex_match(settings.listen, parts, std::regex(R"((.+):(\d{1,5}))")) ||
      std::stoi(parts[2]) > 65535) {
    throw CLI::ValidationError("--listen",
                               "expected HOST:PORT or unix:PATH, not " + settings.listen);
  }
  const std::regex loopback(R"(localhost|127(\.\d+){3}|\[::1\])");
  if (!settings.insecure && !std::regex_match(parts.str(1), loopback)) {
    throw CLI::ValidationError("--listen",
                               "anyone who can reach " + settings.listen +
                                   " could use this server; add --insecure to allow it");
  }
}

void AddFlags(CLI::App& app, Settings& settings) {
  const CLI::Validator count = Quantity({{"", 1}}, 1, 4096, "a number from 1 to 4096");
  app.add_option("--listen", settings.listen,
                 "HOST:PORT, where port 0 is any free one, or unix:PATH")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_flag("--insecure", settings.insecure,
               "Allow an address beyond loopback. Calls are neither encrypted nor authenticated");
  app.add_option("--threads", settings.threads, "Threads that one CPU kernel runs on")
      ->transform(count)
      ->capture_default_str();
  app.add_option("--workers", settings.workers,
                 "Large calls that run at once; more wait their turn")
      ->transform(count)
      ->capture_default_str();
  app.add_option("--instruction-set", settings.instruction_set,
                 "For the CPU kernels, such as AVX2 (default: the best there is)")
      ->type_name("NAME");
  app.add_option("--memory-limit", settings.memory_limit,
                 "For the tensors on each device, such as 512MiB\n"
                 "(default: 3/4 of the host's memory, and all of a GPU's)")
      ->transform(Size(0x1p10, 0x1p60, "a size of 1KiB or more, such as 512MiB"))
      ->type_name("SIZE");
  app.add_option("--max-message-size", settings.max_message_size,
                 "Largest request or reply, up to 2000MiB (default: 256MiB)")
      ->transform(Size(0x1p16, 2000 * 0x1p20, "a size from 64KiB to 2000MiB"))
      ->type_name("SIZE");
  app.add_option("--cache-size", settings.cache_size,
                 "For remembered graphs and their plans, half each (default: 256MiB)")
      ->transform(Size(0, 0x1p60, "a size, such as 64MiB"))
      ->type_name("SIZE");
  app.add_option("--drain-time", settings.drain_time, "How long running calls get after SIGTERM")
      ->transform(Quantity({{"", 1}, {"s", 1}}, 0, 86400, "seconds, up to a day's"))
      ->type_name("SECONDS")
      ->capture_default_str();
}

}  // namespace

Settings ParseSettings(int argc, char** argv) {
  Settings settings;
  settings.threads = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  settings.workers = std::max(settings.threads, 4);

  CLI::App app("Serves tensor ops and graphs over gRPC, on this machine's CPU and GPUs.",
               "tensord");
  AddFlags(app, settings);
  for (CLI::Option* flag : app.get_options()) {
    if (flag == app.get_help_ptr()) continue;
    const std::string name = absl::StrReplaceAll(flag->get_single_name(), {{"-", "_"}});
    flag->envname("TENSORD_" + absl::AsciiStrToUpper(name));
  }
  app.set_version_flag("--version", "tensord " TENSORD_VERSION);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return std::string(error.what()) + "\nSee --help, and check any TENSORD_* variables.\n";
  });
  try {
    app.parse(argc, argv);
    CheckAddress(settings);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return settings;
}

}  // namespace tensord
