// The gRPC form of the Open Inference Protocol.
#include <utility>

#include "kernels/core/errors.h"
#include "proto/stack_arena.h"
#include "server/handlers/handlers.h"
#include "server/handlers/inference/inference.h"
#include "server/handlers/inference/metadata.h"

namespace tensord {
namespace {

using inference::InferTensorContents;

// The list that has elements of type T.
template <class T>
const auto& ListOf(const InferTensorContents& contents) {
  if constexpr (kSame<T, bool>) {
    return contents.bool_contents();
  } else if constexpr (kSame<T, float>) {
    return contents.fp32_contents();
  } else if constexpr (kSame<T, double>) {
    return contents.fp64_contents();
  } else if constexpr (kSame<T, int64_t>) {
    return contents.int64_contents();
  } else if constexpr (kSame<T, uint64_t>) {
    return contents.uint64_contents();
  } else if constexpr (SignedInteger<T>) {
    return contents.int_contents();
  } else {
    return contents.uint_contents();
  }
}

int64_t CountAll(const InferTensorContents& contents) {
  return int64_t{contents.bool_contents_size()} + contents.int_contents_size() +
         contents.int64_contents_size() + contents.uint_contents_size() +
         contents.uint64_contents_size() + contents.fp32_contents_size() +
         contents.fp64_contents_size() + contents.bytes_contents_size();
}

absl::Status CheckCount(const InferTensorContents& contents, const TensorType& type) {
  if (IsHalf(type.dtype) && type.count() > 0) {
    return Error(Reason::kMalformed, "`contents` has no list for {}; use raw_input_contents",
                 NameOf(type.dtype));
  }
  const int came = Visit(type.dtype, [&]<class T>(T) { return ListOf<T>(contents).size(); });
  if (came != CountAll(contents)) {
    return Error(Reason::kMalformed, "`contents` has values in a list that is not for {}",
                 NameOf(type.dtype));
  }
  if (came == type.count()) return absl::OkStatus();
  return Error(Reason::kMalformed, "{} needs {}, but {} came", ToString(type),
               Counted(type.count(), "value"), came);
}

absl::Status ReadContents(const InferTensorContents& contents, DType dtype, Buffer& elements) {
  return Visit(dtype, [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      T* out = reinterpret_cast<T*>(elements.data());
      for (const auto value : ListOf<T>(contents)) {
        if constexpr (Integer<T>) {
          if (!std::in_range<T>(value)) {
            return Error(Reason::kValue, "{} does not fit in {}", value, NameOf(dtype));
          }
        }
        *out++ = static_cast<T>(value);
      }
    }
    return absl::OkStatus();
  });
}

class GrpcInference final : public Inference {
 public:
  GrpcInference(Call& call, const inference::ModelInferRequest& request, Payloads payloads)
      : Inference(call, request), payloads_(std::move(payloads)) {}

 private:
  bool is_raw() const { return !request().raw_input_contents().empty(); }

  absl::Status CheckSize(int input, const TensorType& type) const override {
    const InferTensorContents& contents = request().inputs(input).contents();
    if (!is_raw()) return CheckCount(contents, type);
    if (request().raw_input_contents_size() != request().inputs_size() || CountAll(contents) > 0) {
      return Error(Reason::kMalformed,
                   "with raw_input_contents, every input has one entry there and no `contents`");
    }
    return CheckByteCount(type, payloads_.SizeOf(request().raw_input_contents(input)));
  }

  absl::Status ReadInput(int input, const TensorType& type, Buffer& elements) const override {
    if (!is_raw()) return ReadContents(request().inputs(input).contents(), type.dtype, elements);
    payloads_.CopyTo(request().raw_input_contents(input), elements.data(), elements.size());
    return absl::OkStatus();
  }

  void DropInputs() override { payloads_ = {}; }

  ReplyCost CostOfOutput(int /*output*/, const TensorType& type) const override {
    return {type.bytes(), 0};
  }

  absl::Status Reply(const inference::ModelInferResponse& head,
                     std::span<const Tensor> outputs) override {
    call().reply.Append(head);
    for (const Tensor& output : outputs) {
      call().reply.AppendBytes(inference::ModelInferResponse::kRawOutputContentsFieldNumber,
                               output.buffer());
    }
    return absl::OkStatus();
  }

  Payloads payloads_;
};

template <class Message>
Outcome<ModelName> ParseModelName(const Call& call) {
  Message request;
  RETURN_UNLESS_DONE(call.Parse(request));
  return ModelName{request.name(), request.version()};
}

}  // namespace

Outcome<> handlers::ServerMetadata(Call& call) {
  inference::ServerMetadataRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  return call.Reply(MetadataOfServer());
}

Outcome<> handlers::ModelReady(Call& call) {
  ASSIGN_IF_DONE(const ModelName model, ParseModelName<inference::ModelReadyRequest>(call));
  inference::ModelReadyResponse response;
  response.set_ready(FindModel(call.Models(), model).ok());
  return call.Reply(response);
}

Outcome<> handlers::ModelMetadata(Call& call) {
  ASSIGN_IF_DONE(const ModelName model, ParseModelName<inference::ModelMetadataRequest>(call));
  ASSIGN_OR_RETURN(const auto metadata, MetadataOf(call.Models(), model));
  return call.Reply(metadata);
}

Outcome<> handlers::ModelConfig(Call& call) {
  ASSIGN_IF_DONE(const ModelName model, ParseModelName<inference::ModelConfigRequest>(call));
  inference::ModelConfigResponse response;
  ASSIGN_OR_RETURN(*response.mutable_config(), ConfigOf(call.Models(), model));
  return call.Reply(response);
}

Outcome<> handlers::ModelInfer(Call& call) {
  StackArena arena;
  auto& request = arena.Make<inference::ModelInferRequest>();
  ASSIGN_IF_DONE(Payloads payloads, call.Parse(request));
  return GrpcInference(call, request, std::move(payloads)).Run();
}

Outcome<> handlers::RepositoryIndex(Call& call) {
  inference::RepositoryIndexRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  if (!request.repository_name().empty()) {
    return Error(Reason::kValue, "repository_name is not supported: there is only --models");
  }
  return call.Reply(IndexOf(call.Models(), request.ready()));
}

}  // namespace tensord
