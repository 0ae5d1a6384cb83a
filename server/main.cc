// The tensord program: starts the server, and sees it through to its end.
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <unistd.h>

#include "kernels/core/errors.h"
#include "server/flags.h"
#include "server/onnx/folder.h"
#include "server/process.h"
#include "server/runtime/preloader.h"
#include "server/runtime/runtime.h"
#include "server/telemetry/library_logs.h"
#include "server/telemetry/log.h"
#include "server/telemetry/metrics.h"
#include "server/transport/auth.h"
#include "server/transport/http_server.h"
#include "server/transport/rpc_server.h"

namespace tensord {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;

// Memory that was kept for reuse goes back after this long without a call that needed a worker.
constexpr auto kIdleTime = 5s;

// Runs the events, and what is due now and then, until `events` is stopped.
void KeepHouse(asio::io_context& events, Runtime& runtime, RpcServer& server) {
  Clock::time_point next_trim = Clock::now() + kIdleTime;
  while (!events.stopped()) {
    events.run_for(Uptime::kTick);
    const Clock::time_point now = runtime.uptime.Tick();
    runtime.sessions.Expire(now);
    server.ExpireStalledCalls(now);
    if (server.TakeActivity()) {
      runtime.TrimIfTight(0);
    } else if (Clock::now() >= next_trim) {
      runtime.Trim();
    } else {
      continue;
    }
    next_trim = Clock::now() + kIdleTime;
  }
}

// Lets the calls end and hands the sessions over, as far as that is done before `stop`.
void WindDown(Sessions& sessions, RpcServer& server, const std::stop_token& stop) {
  if (sessions.are_durable()) sessions.BeginHandover();
  server.BeginDrain();
  Log(Level::kInfo, "draining", {{"calls", static_cast<uint64_t>(server.running_calls())}});
  const auto is_over = [&] { return stop.stop_requested() || server.running_calls() == 0; };
  const auto save = [&] {
    for (; !is_over(); std::this_thread::sleep_for(5ms)) {
      if (sessions.are_durable()) sessions.HandOverIdle(stop);
    }
  };
  // Several, so that a large session does not hold up those that fall idle after it.
  const std::array helpers = {std::jthread(save), std::jthread(save)};
  save();
  if (!sessions.are_durable()) return;
  sessions.Interrupt();
  if (const size_t busy = sessions.HandOverIdle(stop); busy > 0) {
    Log(Level::kWarning, "session not saved",
        {{"sessions", busy}, {"cause", "its work did not stop within drain-time"}});
  }
}

// This thread goes on with the metrics and the signals.
void Drain(asio::io_context& events, Sessions& sessions, RpcServer& server,
           Settings::Duration limit) {
  std::stop_source out_of_time;
  const Clock::time_point start = Clock::now();
  const std::future<void> done = std::async(std::launch::async, WindDown, std::ref(sessions),
                                            std::ref(server), out_of_time.get_token());
  const auto keep_running = asio::make_work_guard(events);
  while (done.wait_for(0s) != std::future_status::ready) {
    // The last fifth is for saving the sessions whose calls are still running.
    if (sessions.are_durable() && Clock::now() >= start + limit * 4 / 5) sessions.Interrupt();
    if (Clock::now() >= start + limit) out_of_time.request_stop();
    events.restart();
    events.run_for(2ms);
  }
}

Pages PagesOf(const Metrics& metrics, const RpcServer& server) {
  return {{"/metrics",
           [&] {
             return Page{200, metrics.Scrape()};
           }},
          {"/healthz", [&] {
             return server.is_serving() ? Page{200, "SERVING\n"} : Page{503, "NOT_SERVING\n"};
           }}};
}

// Runs `events` until the shared tensors and the models are there. Does nothing more if it is
// stopped first.
absl::Status Preload(asio::io_context& events, Runtime& runtime,
                     std::optional<Preloader>& preloader) {
  const auto outcome = std::make_shared<std::optional<absl::Status>>();
  preloader.emplace(runtime, onnx::ReadModels, [&events, outcome](const absl::Status& status) {
    asio::post(events, [outcome, status] { *outcome = status; });
  });
  while (!*outcome && !events.stopped()) events.run_one();
  return outcome->value_or(absl::OkStatus());
}

void ReloadAtEach(asio::signal_set& hangups, std::optional<Preloader>& preloader) {
  hangups.async_wait([&](boost::system::error_code ended, int) {
    if (ended) return;
    if (preloader) {
      preloader->Reload();
    } else {
      Log(Level::kWarning, "SIGHUP does nothing without --preload or --models");
    }
    ReloadAtEach(hangups, preloader);
  });
}

// On a thread that nobody waits for, since standard output may be a pipe that is full.
void Announce(std::string text) {
  std::thread([text = std::move(text)] {
    std::ignore = write(STDOUT_FILENO, text.data(), text.size());
  }).detach();
}

absl::Status Serve(Settings settings) {
  asio::io_context events;
  asio::signal_set signals(events, SIGINT, SIGTERM);
  signals.async_wait([&](boost::system::error_code ended, int) {
    if (!ended) events.stop();
  });
  asio::signal_set hangups(events, SIGHUP);
  std::atomic<bool> device_lost = false;
  const auto on_device_lost = [&] {
    device_lost = true;
    events.stop();
  };

  ASSIGN_OR_RETURN(const Auth auth, Auth::Load(settings));
  if (settings.tenants == 0) settings.tenants = auth.CountTenants();
  ASSIGN_OR_RETURN(const Devices devices, Devices::Open(settings));
  Runtime runtime(settings, devices);
  std::optional<Preloader> preloader;
  ReloadAtEach(hangups, preloader);
  if (!settings.preload.empty() || !settings.models.empty())
    RETURN_IF_ERROR(Preload(events, runtime, preloader));
  if (events.stopped()) return absl::OkStatus();
  Metrics metrics(runtime);
  const bool measured = !settings.metrics_listen.empty();
  ASSIGN_OR_RETURN(
      const std::unique_ptr<RpcServer> server,
      RpcServer::Start({runtime, auth, measured ? &metrics : nullptr, on_device_lost}));
  std::string ready = fmt::format("listening on {}\n", server->address());
  if (measured) {
    ASSIGN_OR_RETURN(const std::string address,
                     ServeHttp(events, settings.metrics_listen, PagesOf(metrics, *server)));
    ready += fmt::format("metrics on {}\n", address);
  }
  if (!settings.http_listen.empty()) ready += fmt::format("http on {}\n", server->http_address());
  Log(Level::kInfo, "listening",
      {{"address", server->address()},
       {"version", TENSORD_VERSION},
       {"state_dir", settings.state_dir.empty() ? std::string("none") : settings.state_dir}});
  Announce(ready);

  KeepHouse(events, runtime, *server);
  // A second signal ends the process at once, which as PID 1 it must do itself.
  signals.cancel();
  signals.async_wait([](boost::system::error_code ended, int number) {
    if (!ended) std::_Exit(128 + number);
  });
  Drain(events, runtime.sessions, *server, settings.drain_time);
  // CUDA recovers from such a fault only in a new process.
  return device_lost ? Error(Reason::kDeviceLost, "a GPU was lost") : absl::OkStatus();
}

}  // namespace
}  // namespace tensord

int main(int argc, char** argv) try {
  using tensord::Level;
  tensord::TuneProcess();
  const tensord::Settings settings = tensord::ParseFlags(argc, argv);
  tensord::StartLog(settings.log_level);
  tensord::CaptureLibraryLogs(true);
  const absl::Status status = tensord::Serve(settings);
  if (!status.ok()) Log(Level::kError, "failed", {{"message", std::string(status.message())}});
  const int code = status.ok() ? 0 : 1;
  tensord::CaptureLibraryLogs(false);
  if (!tensord::FinishLog()) std::_Exit(code);
  return code;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tensord: %s\n", error.what());
  return 1;
}
