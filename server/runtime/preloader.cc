#include "server/runtime/preloader.h"

#include <utility>

#include "kernels/core/errors.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

// Pays from a device's budget and from no tenant's.
class OperatorsAccount final : public Account {
 public:
  OperatorsAccount(Admission& admission, std::stop_token stop)
      : admission_(admission), stop_(std::move(stop)) {}

  absl::Status Charge(int memory, size_t bytes) override {
    RETURN_IF_ERROR(admission_.TakeForShared(memory, bytes));
    // No new call gets this memory, but running ones may still have it.
    while (!admission_.IsWithinLimit(memory) && !stop_.stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return absl::OkStatus();
  }

  void Refund(int memory, size_t bytes) override { admission_.ReturnFromShared(memory, bytes); }

 private:
  Admission& admission_;
  std::stop_token stop_;
};

}  // namespace

Preloader::Preloader(Runtime& runtime, ModelReader read_models,
                     std::function<void(absl::Status)> on_first)
    : runtime_(runtime),
      read_models_(read_models),
      thread_([this, on_first = std::move(on_first)](const std::stop_token& stop) {
        Run(stop, on_first);
      }) {}

void Preloader::Reload() {
  const Lock lock(mutex_);
  is_asked_ = true;
  asked_.notify_one();
}

void Preloader::Run(const std::stop_token& stop,
                    const std::function<void(absl::Status)>& on_first) {
  const absl::Status first = InContext("--preload", LoadTensors(stop));
  on_first(first.ok() ? InContext("--models", LoadModels(stop)) : first);
  const auto report = [&](const absl::Status& status, std::atomic<bool>& is_stale,
                          const char* what) {
    if (status.ok() || stop.stop_requested()) return;
    is_stale = true;
    Log(Level::kError, "reload failed",
        {{"message", fmt::format("{}; the old {} stay", std::string(status.message()), what)}});
  };
  Lock lock(mutex_);
  while (asked_.wait(lock, stop, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::exchange(is_asked_, false);
  })) {
    const Unlock unlock(mutex_);
    report(LoadTensors(stop), runtime_.shared.is_stale, "tensors");
    report(LoadModels(stop), runtime_.models.is_stale, "models");
  }
}

absl::Status Preloader::LoadModels(const std::stop_token& stop) {
  const Settings& settings = runtime_.settings;
  if (settings.models.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Device* const device, runtime_.devices.Find(settings.preload_device));
  const auto account = std::make_shared<OperatorsAccount>(runtime_.admission, stop);
  bool has_problems = false;
  ASSIGN_OR_RETURN(ModelSet models,
                   read_models_(settings.models, *runtime_.models.Get(), {*device, stop, account},
                                *runtime_.devices.all()[0], has_problems));
  const uint64_t count = models.entries.size();
  runtime_.models.is_stale = has_problems && models.generation > 1;
  runtime_.models.Replace(std::move(models));
  runtime_.Trim();
  Log(Level::kInfo, "models loaded",
      {{"folder", settings.models}, {"device", device->name()}, {"models", count}});
  return absl::OkStatus();
}

absl::Status Preloader::LoadTensors(const std::stop_token& stop) {
  const Settings& settings = runtime_.settings;
  if (settings.preload.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Device* const device, runtime_.devices.Find(settings.preload_device));
  const MemoryUsage memory = runtime_.admission.Snapshot().memories[device->memory()];
  const auto account = std::make_shared<OperatorsAccount>(runtime_.admission, stop);
  ASSIGN_OR_RETURN(
      SharedTensors tensors,
      ReadSharedTensors(settings.preload, *device,
                        memory.limit - std::min(memory.limit, memory.resident), stop, account));
  const uint64_t count = tensors.size();
  std::shared_ptr<const SharedTensors> old = runtime_.shared.Get();
  size_t replaced = 0;
  for (const auto& entry : *old) replaced += entry.second.buffer->size();
  RETURN_IF_ERROR(runtime_.admission.CheckCanReplaceShared(device->memory(), replaced,
                                                           runtime_.sessions.SharedBytes()));
  runtime_.shared.Replace(std::move(tensors));
  for (const auto& entry : *old) entry.second.buffer->set_owner(Buffer::Owner::kKeepers);
  old.reset();
  runtime_.sessions.ChargeForReplaced();
  runtime_.shared.is_stale = false;
  Log(Level::kInfo, "preloaded",
      {{"folder", settings.preload}, {"device", device->name()}, {"tensors", count}});
  return absl::OkStatus();
}

}  // namespace tensord
