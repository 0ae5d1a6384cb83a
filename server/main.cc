// The tensord program: starts the server, and sees it through to its end.
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "kernels/core/errors.h"
#include "server/process.h"
#include "server/rpc_server.h"
#include "server/service.h"

namespace tensord {
namespace {

namespace asio = boost::asio;
using Clock = std::chrono::steady_clock;

// Memory that was kept for reuse goes back after this long, or twice as long, without a large call.
constexpr std::chrono::seconds kIdleTime(5);

void TrimWhenIdle(asio::steady_timer& timer, RpcServer& server, const Devices& devices) {
  timer.expires_after(kIdleTime);
  timer.async_wait([&](boost::system::error_code cancelled) {
    if (cancelled) return;
    if (!server.TakeActivity()) {
      for (const auto& device : devices.all()) device->Trim();
      ReleaseFreePages();
    }
    TrimWhenIdle(timer, server, devices);
  });
}

void Drain(RpcServer& server, std::chrono::duration<double> limit) {
  spdlog::info("draining {} running calls", server.running_calls());
  server.BeginDrain();
  const auto deadline = Clock::now() + limit;
  while (server.running_calls() > 0 && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

absl::Status Serve(const Settings& settings) {
  asio::io_context events;
  asio::signal_set signals(events, SIGINT, SIGTERM);
  signals.async_wait([&](boost::system::error_code, int) { events.stop(); });
  std::atomic<bool> device_lost = false;

  ASSIGN_OR_RETURN(const Devices devices, Devices::Open(settings));
  Service service(settings, devices);
  ASSIGN_OR_RETURN(const std::unique_ptr<RpcServer> server,
                   RpcServer::Start(settings, service, [&] {
                     device_lost = true;
                     events.stop();
                   }));
  std::printf("listening on %s\n", server->address().c_str());
  std::fflush(stdout);

  asio::steady_timer timer(events);
  TrimWhenIdle(timer, *server, devices);
  events.run();
  signals.clear();  // A second signal ends the process at once.
  Drain(*server, std::chrono::duration<double>(settings.drain_time));
  // CUDA recovers from such a fault only in a new process.
  return device_lost ? Error(Reason::kDeviceLost, "a GPU was lost") : absl::OkStatus();
}

}  // namespace
}  // namespace tensord

int main(int argc, char** argv) try {
  tensord::TuneProcess();
  spdlog::set_default_logger(spdlog::stderr_logger_mt("tensord"));
  const absl::Status status = tensord::Serve(tensord::ParseSettings(argc, argv));
  if (!status.ok()) spdlog::error("{}", std::string(status.message()));
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tensord: %s\n", error.what());
  return 1;
}
