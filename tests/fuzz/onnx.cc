// The importer of ONNX files, and the tracing and running of what it accepts. Whatever the file, a
// call ends with results or with an error that has a reason, and gives back all its memory.
#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <thread>

#include "server/onnx/import.h"
#include "server/runtime/models/calls.h"
#include "tests/fuzz/fuzz.h"

namespace tensord {
namespace {

// Every element of its inputs is 1.
class Ones final : public Caller {
 public:
  absl::Status Check(size_t /*operand*/) const override { return absl::OkStatus(); }
  absl::Status Read(size_t /*operand*/, DType dtype, Buffer& elements) const override {
    for (size_t offset = 0; offset < elements.size(); offset += SizeOf(dtype)) {
      RETURN_IF_ERROR(Scalar(true).Store(dtype, elements.data() + offset));
    }
    return absl::OkStatus();
  }
  void Drop() override {}
  absl::StatusOr<ReplyCost> CostOfReply(std::span<const Plan::Output> /*outputs*/,
                                        std::span<const Destination> /*wanted*/) const override {
    return ReplyCost{0, 0};
  }
};

Runtime& TheRuntime() {
  static const Settings kSettings{.host_memory_limit = 32 << 20, .max_queue_size = 1 << 20};
  static const Devices kDevices = *Devices::Open(kSettings);
  static Runtime runtime(kSettings, kDevices);
  return runtime;
}

absl::Status Call(Model model, const std::stop_token& stop) {
  std::vector<Operand> operands;
  for (const Model::Port& port : model.inputs) {
    Shape shape = port.shape.value_or(Shape{2, 3});
    std::ranges::replace(shape, kUnknownExtent, 2);
    RETURN_IF_ERROR(CheckShape(shape));
    operands.emplace_back(TensorType{port.dtype, shape});
  }
  const Program program(GraphOfCall("", model));
  Request request(TheRuntime());
  ModelSet own{.device = TheRuntime().devices.all()[0].get()};
  own.entries[""].versions[1].model = std::make_shared<const Model>(std::move(model));
  request.models = std::make_shared<const ModelSet>(std::move(own));
  request.stop = stop;
  request.ticket = std::make_shared<Ticket>(TheRuntime().admission, "", 0);
  Ones caller;
  while (true) {
    const Outcome<> outcome = RunJob(request, {program, "", operands, {}, caller}).WithoutValue();
    if (!outcome.must_wait()) return *outcome.status();
    request.ticket->Enqueue([] {});
    RETURN_IF_ERROR(
        request.ticket->Leave([] { return absl::InternalError("it waits for nobody"); }));
  }
}

}  // namespace
}  // namespace tensord

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensord;
  // A model may loop for ever.
  std::stop_source out_of_time;
  const std::jthread timer([&](const std::stop_token& finished) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, finished, std::chrono::milliseconds(200),
                                           [] { return false; });
    out_of_time.request_stop();
  });
  const grpc::Slice file(data, size, grpc::Slice::STATIC_SLICE);
  const onnx::Loading loading{{*TheRuntime().devices.all()[0], out_of_time.get_token()},
                              Buffer::Owner::kModel,
                              [](size_t) { return absl::OkStatus(); }};
  absl::StatusOr<Model> model = onnx::Import({&file, 1}, loading);
  const absl::Status status =
      model.ok() ? Call(*std::move(model), out_of_time.get_token()) : model.status();
  Require(status.ok() || absl::IsCancelled(status) || ReasonOf(status) != Reason::kUnspecified,
          "an error has a reason");
  Require(TheRuntime().admission.Snapshot().memories[kHostMemory].used == 0,
          "a call frees its memory");
  return 0;
}
