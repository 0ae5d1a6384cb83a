#include "server/telemetry/log.h"

#include <future>
#include <thread>

#include <nlohmann/json.hpp>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace tensord {
namespace {

constexpr size_t kQueuedLines = 1024;

spdlog::level::level_enum ToSpdlog(Level level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

}  // namespace

bool IsLogged(Level level) { return spdlog::should_log(ToSpdlog(level)); }

void Log(Level level, const char* event, std::initializer_list<LogField> fields) {
  if (!IsLogged(level)) return;
  nlohmann::ordered_json object = {{"event", event}};
  for (const LogField& field : fields) {
    std::visit([&](auto value) { object[field.first] = value; }, field.second);
  }
  const std::string text =
      object.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
  spdlog::log(ToSpdlog(level), "{}", text.substr(1));  // The pattern opens the object.
}

void StartLog(const std::string& level) {
  spdlog::init_thread_pool(kQueuedLines, 1);
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("tensord"));
  spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(level));
}

bool FinishLog() {
  std::packaged_task<void()> flush(spdlog::shutdown);
  const std::future<void> flushed = flush.get_future();
  std::thread(std::move(flush)).detach();
  return flushed.wait_for(std::chrono::seconds(1)) == std::future_status::ready;
}

}  // namespace tensord
