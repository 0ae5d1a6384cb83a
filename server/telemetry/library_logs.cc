#include "server/telemetry/library_logs.h"

#include <string>

#include <google/protobuf/stubs/common.h>

#include "server/telemetry/log.h"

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

#if TENSORD_LIBRARIES_USE_ABSEIL_LOG
void CaptureLibraryLogs(bool on) {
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
void CaptureLibraryLogs(bool on) {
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

}  // namespace tensord
