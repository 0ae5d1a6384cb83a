#include "server/telemetry/log.h"

#include <future>
#include <thread>

#include <google/protobuf/stubs/common.h>
#include <nlohmann/json.hpp>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

// Current releases of gRPC and protobuf log through Abseil, and Debian's through hooks of their
// own.
#define TENSORD_LIBRARIES_USE_ABSEIL_LOG (GOOGLE_PROTOBUF_VERSION >= 5028000)
#if TENSORD_LIBRARIES_USE_ABSEIL_LOG
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#else
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#endif

namespace tensord {
namespace {

constexpr size_t kQueuedLines = 1024;

spdlog::level::level_enum ToSpdlog(Level level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

#if TENSORD_LIBRARIES_USE_ABSEIL_LOG
void CaptureLibraries(bool on) {
  static struct : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      if (entry.log_severity() < absl::LogSeverity::kWarning) return;
      Log(Level::kWarning, "grpc", {{"message", std::string(entry.text_message())}});
    }
  } sink;
  if (!on) return absl::RemoveLogSink(&sink);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(&sink);
}
#else
void CaptureLibraries(bool on) {
  const auto from_grpc = +[](gpr_log_func_args* entry) {
    Log(Level::kWarning, "grpc", {{"message", entry->message}});
  };
  const auto from_protobuf =
      +[](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        Log(Level::kWarning, "protobuf", {{"message", message}});
      };
  gpr_set_log_function(on ? from_grpc : nullptr);
  google::protobuf::SetLogHandler(on ? from_protobuf : nullptr);
}
#endif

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
  CaptureLibraries(true);
}

bool FinishLog() {
  CaptureLibraries(false);
  std::packaged_task<void()> flush(spdlog::shutdown);
  const std::future<void> flushed = flush.get_future();
  std::thread(std::move(flush)).detach();
  return flushed.wait_for(std::chrono::seconds(1)) == std::future_status::ready;
}

}  // namespace tensord
