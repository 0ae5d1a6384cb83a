#include "server/log.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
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

Logging::Logging(const std::string& level) {
  spdlog::init_thread_pool(kQueuedLines, 1);
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("tensord"));
  spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(level));
  gpr_set_log_function([](gpr_log_func_args* entry) {
    Log(Level::kWarning, "grpc", {{"message", entry->message}});
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        Log(Level::kWarning, "protobuf", {{"message", message}});
      });
}

Logging::~Logging() {
  gpr_set_log_function(nullptr);
  google::protobuf::SetLogHandler(nullptr);
  spdlog::shutdown();
}

}  // namespace tensord
