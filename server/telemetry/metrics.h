// What Prometheus scrapes. No label takes its value from a request.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include <absl/status/status.h>

namespace tensord {

struct Runtime;

// Thread-safe.
class Metrics {
 public:
  explicit Metrics(const Runtime& runtime);
  ~Metrics();

  // `method` is a string that lives for good.
  void RecordCall(const char* method, const absl::Status& status,
                  std::chrono::nanoseconds duration);
  void RecordWait(std::chrono::nanoseconds duration);
  // The size of a message.
  void RecordReceived(size_t bytes);
  void RecordSent(size_t bytes);

  // In the text format.
  std::string Scrape() const;

 private:
  struct Counts;

  const Runtime& runtime_;
  std::unique_ptr<Counts> counts_;
};

// "NOT_FOUND", and "SESSION_NOT_FOUND" or nothing.
std::string CodeName(const absl::Status& status);
std::string ReasonName(const absl::Status& status);

}  // namespace tensord
