#include "server/settings.h"

#include <algorithm>
#include <cstdlib>
#include <regex>
#include <thread>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

namespace tensord {
namespace {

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
  const CLI::Validator size = CLI::AsSizeValue(/*kb_is_1000=*/true).description("");
  app.add_option("--listen", settings.listen,
                 "HOST:PORT, where port 0 is any free one, or unix:PATH")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_flag("--insecure", settings.insecure,
               "Allow an address beyond loopback. Calls are neither encrypted nor authenticated");
  app.add_option("--threads", settings.threads, "Threads that one CPU kernel runs on")
      ->check(CLI::Range(1, 4096).description(""))
      ->capture_default_str();
  app.add_option("--workers", settings.workers,
                 "Large calls that run at once; more wait their turn")
      ->check(CLI::Range(1, 4096).description(""))
      ->capture_default_str();
  app.add_option("--instruction-set", settings.instruction_set,
                 "For the CPU kernels, such as AVX2 (default: the best there is)")
      ->type_name("NAME");
  app.add_option("--memory-limit", settings.memory_limit,
                 "For the tensors on each device, such as 512MiB\n"
                 "(default: 3/4 of the host's memory, and all of a GPU's)")
      ->transform(size)
      ->check(CLI::Range(size_t{1} << 10, size_t{1} << 60).description(""))
      ->type_name("SIZE");
  app.add_option("--max-message-size", settings.max_message_size,
                 "Largest request or reply, up to 2000MiB (default: 256MiB)")
      ->transform(size)
      ->check(CLI::Range(size_t{64} << 10, size_t{2000} << 20).description(""))
      ->type_name("SIZE");
  app.add_option("--cache-size", settings.cache_size,
                 "For remembered graphs and their plans, half each (default: 256MiB)")
      ->transform(size)
      ->type_name("SIZE");
  app.add_option("--drain-time", settings.drain_time, "How long running calls get after SIGTERM")
      ->check(CLI::Range(0.0, 86400.0).description(""))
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
  try {
    app.parse(argc, argv);
    CheckAddress(settings);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return settings;
}

}  // namespace tensord
