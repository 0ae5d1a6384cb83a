#include "server/telemetry/metrics.h"

#include <map>
#include <tuple>

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "kernels/core/mutex.h"
#include "kernels/core/reason.h"
#include "server/process.h"
#include "server/runtime/runtime.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;
using prometheus::Labels;

Histogram::BucketBoundaries Buckets() {
  return {1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100};
}

double Seconds(std::chrono::nanoseconds duration) {
  return std::chrono::duration<double>(duration).count();
}

// The figures that other parts keep, as they stand now.
std::vector<prometheus::MetricFamily> Observe(const Runtime& runtime) {
  prometheus::Registry registry;
  const auto gauge = [&](const char* name, const char* help, const Labels& labels, size_t value) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Set(
        static_cast<double>(value));
  };
  const auto count = [&](const char* name, const char* help, const Labels& labels, size_t value) {
    prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels).Increment(
        static_cast<double>(value));
  };
  const Admission::Usage usage = runtime.admission.Snapshot();
  for (const auto& device : runtime.devices.all()) {
    const MemoryUsage& memory = usage.memories[device->memory()];
    gauge("tensord_memory_limit_bytes", "The device's budget.", {{"device", device->name()}},
          memory.limit);
    gauge("tensord_memory_share_bytes", "What each tenant can count on.",
          {{"device", device->name()}}, memory.share);
    for (const auto& [use, bytes] : {std::pair("resident", memory.resident),
                                     {"caches", memory.cached},
                                     {"calls", memory.used - memory.resident - memory.cached}}) {
      gauge("tensord_memory_used_bytes", "What counts against it.",
            {{"device", device->name()}, {"use", use}}, bytes);
    }
    for (const auto& [tenant, memories] : usage.tenants) {
      gauge("tensord_tenant_memory_bytes", "The same by tenant.",
            {{"device", device->name()}, {"tenant", tenant}}, memories[device->memory()].used);
    }
  }
  gauge("tensord_queue_length", "Calls that wait for a worker or for memory.", {}, usage.waiting);
  gauge("tensord_queue_bytes", "Their requests.", {}, usage.memories[kHostMemory].waiting);
  gauge("tensord_running_calls", "Calls that are on a worker.", {}, usage.running);
  const Sessions::Counts sessions = runtime.sessions.Count();
  gauge("tensord_sessions", "Open sessions.", {}, sessions.sessions);
  gauge("tensord_resident_tensors", "Their tensors.", {}, sessions.tensors);
  gauge("tensord_shared_tensors", "Preloaded tensors.", {}, runtime.shared.Get()->size());
  gauge("tensord_reload_failed", "1 if the last reload failed.", {},
        runtime.shared.is_stale || runtime.models.is_stale ? 1 : 0);
  std::array<size_t, 2> versions{};
  const std::shared_ptr<const ModelSet> models = runtime.models.Get();
  for (const auto& entry : models->entries) {
    for (const auto& version : entry.second.versions) ++versions[version.second.model.ok() ? 1 : 0];
  }
  for (const bool ready : {true, false}) {
    gauge("tensord_models", "Versions of stored graphs.", {{"ready", ready ? "true" : "false"}},
          versions[ready ? 1 : 0]);
  }
  const auto observe_cache = [&](const char* name, const auto& cache) {
    gauge("tensord_cache_bytes", "What the cache holds.", {{"cache", name}}, cache.bytes());
    count("tensord_cache_hits_total", "Uses of an entry.", {{"cache", name}}, cache.hits());
    count("tensord_cache_misses_total", "Entries that had to be made.", {{"cache", name}},
          cache.misses());
  };
  observe_cache("graphs", runtime.caches.graphs);
  observe_cache("plans", runtime.caches.plans);
  gauge("process_resident_memory_bytes", "The process's resident set.", {}, ResidentBytes());
  return registry.Collect();
}

}  // namespace

struct Metrics::Counts {
  prometheus::Registry registry;
  Family<Counter>& calls = prometheus::BuildCounter()
                               .Name("tensord_calls_total")
                               .Help("Calls that have ended.")
                               .Register(registry);
  Family<Histogram>& durations = prometheus::BuildHistogram()
                                     .Name("tensord_call_duration_seconds")
                                     .Help("From a call's arrival until its reply has been sent.")
                                     .Register(registry);
  Histogram& waits = prometheus::BuildHistogram()
                         .Name("tensord_queue_wait_seconds")
                         .Help("Waits for a worker or for memory.")
                         .Register(registry)
                         .Add({}, Buckets());
  Counter& received = Total("tensord_received_bytes_total", "Of requests and of uploads.");
  Counter& sent = Total("tensord_sent_bytes_total", "Of replies and of downloads.");

  Counter& Total(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add({});
  }

  // Finding a series by its labels would cost a small call a microsecond.
  Mutex mutex;
  std::map<std::tuple<const char*, absl::StatusCode, Reason>, std::pair<Counter*, Histogram*>>
      series ABSL_GUARDED_BY(mutex);
};

Metrics::Metrics(const Runtime& runtime) : runtime_(runtime), counts_(std::make_unique<Counts>()) {}

Metrics::~Metrics() = default;

void Metrics::RecordCall(const char* method, const absl::Status& status,
                         std::chrono::nanoseconds duration) {
  const Lock lock(counts_->mutex);
  auto& [calls, durations] = counts_->series[{method, status.code(), ReasonOf(status)}];
  if (calls == nullptr) {
    calls = &counts_->calls.Add(
        {{"method", method}, {"code", CodeName(status)}, {"reason", ReasonName(status)}});
    durations = &counts_->durations.Add({{"method", method}}, Buckets());
  }
  calls->Increment();
  durations->Observe(Seconds(duration));
}

void Metrics::RecordWait(std::chrono::nanoseconds duration) {
  counts_->waits.Observe(Seconds(duration));
}

void Metrics::RecordReceived(size_t bytes) {
  counts_->received.Increment(static_cast<double>(bytes));
}

void Metrics::RecordSent(size_t bytes) { counts_->sent.Increment(static_cast<double>(bytes)); }

std::string Metrics::Scrape() const {
  const prometheus::TextSerializer text;
  return text.Serialize(counts_->registry.Collect()) + text.Serialize(Observe(runtime_));
}

std::string CodeName(const absl::Status& status) { return absl::StatusCodeToString(status.code()); }

std::string ReasonName(const absl::Status& status) {
  const Reason reason = ReasonOf(status);
  if (reason == Reason::kUnspecified) return "";
  return v1::ErrorReason_Name(static_cast<int>(reason))
      .substr(std::string_view("ERROR_REASON_").size());
}

}  // namespace tensord
