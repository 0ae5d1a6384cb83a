#include "server/handlers/job_codec.h"

#include <utility>

#include "kernels/core/errors.h"
#include "proto/codec.h"
#include "proto/stack_arena.h"
#include "server/handlers/describe.h"

namespace tensord {
namespace {

constexpr int kOutputsField = v1::RunResponse::kOutputsFieldNumber;
static_assert(kOutputsField == v1::ExecuteResponse::kOutputsFieldNumber);

constexpr size_t kLongestVarint = 10;

size_t WireSizeOf(DType dtype, v1::Encoding encoding) {
  if (encoding != v1::ENCODING_VALUES) return SizeOf(dtype);
  switch (KindOf(dtype)) {
    case Kind::kBool:
      return 1;
    case Kind::kFloat:
      return sizeof(double);
    case Kind::kComplex:
      return 2 * sizeof(double);
    default:
      return kLongestVarint;
  }
}

absl::StatusOr<Operand> DecodeOperand(const v1::Operand& operand, const Payloads* payloads) {
  if (operand.has_name()) return Operand(std::string_view(operand.name()));
  if (operand.has_scalar()) return Decode(operand.scalar());
  if (!operand.has_tensor()) return MissingOperand();
  if (payloads == nullptr) return DecodeExplainedType(operand.tensor());
  ASSIGN_OR_RETURN(TensorType type, DecodeType(operand.tensor()));
  RETURN_IF_ERROR(CheckContentSize(operand.tensor(), type, *payloads));
  return type;
}

void Store(std::chrono::nanoseconds duration, google::protobuf::Duration& out) {
  out.set_seconds(duration.count() / std::nano::den);
  out.set_nanos(static_cast<int32_t>(duration.count() % std::nano::den));
}

}  // namespace

WireOperands AllOf(const google::protobuf::RepeatedPtrField<v1::Operand>& operands) {
  return {operands.pointer_begin(), operands.pointer_end()};
}

Outcome<std::vector<Operand>> DecodeOperands(const Call& call, const Graph& graph,
                                             const WireOperands& wire, const Payloads* payloads) {
  RETURN_IF_ERROR(graph.CheckInputCount(wire.size()));
  if (const size_t bytes = kPlanningBytesPerValue * wire.size(); bytes > kQuickBytes) {
    RETURN_UNLESS_DONE(call.ReserveScratch(Lane::kBrief, bytes));
  }
  std::vector<Operand> operands;
  operands.reserve(wire.size());
  for (const v1::Operand* operand : wire) {
    absl::StatusOr<Operand> decoded = DecodeOperand(*operand, payloads);
    if (!decoded.ok()) return graph.AtInput(operands.size(), decoded.status());
    operands.push_back(*std::move(decoded));
  }
  return operands;
}

absl::StatusOr<JobOptions> DecodeOptions(const v1::Options& options) {
  if (!v1::Encoding_IsValid(options.encoding())) {
    return Error(Reason::kMalformed, "encoding {} is unknown",
                 static_cast<int>(options.encoding()));
  }
  return JobOptions{options.device(),       {options.store_as().begin(), options.store_as().end()},
                    options.inline_limit(), {options.release().begin(), options.release().end()},
                    options.profile(),      options.durable(),
                    options.sequence()};
}

absl::Status GrpcCaller::Check(size_t operand) const {
  const v1::Tensor& tensor = operands_[operand]->tensor();
  return tensor.has_values() ? Decode(tensor, payloads_).status() : absl::OkStatus();
}

absl::Status GrpcCaller::Read(size_t operand, DType dtype, Buffer& elements) const {
  return DecodeContent(operands_[operand]->tensor(), dtype, payloads_, elements);
}

void GrpcCaller::Drop() {
  if (call_.request_bytes.Length() <= kQuickBytes) return;
  payloads_ = {};
  call_.request_bytes.Clear();
  call_.ticket->DropRequest();
}

absl::StatusOr<Caller::ReplyCost> GrpcCaller::CostOfReply(
    std::span<const Plan::Output> outputs, std::span<const Destination> destinations) const {
  constexpr size_t kStatsAndId = 160;
  constexpr size_t kTagsAndLengths = 24;
  double size = kStatsAndId;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorType& type = outputs[i].type;
    const size_t content =
        destinations[i].host ? type.count() * WireSizeOf(type.dtype, encoding_) : 0;
    size += static_cast<double>(kTagsAndLengths + kLongestVarint * type.shape.size() + content);
  }
  const size_t limit = call_.runtime.settings.max_message_size;
  if (size > static_cast<double>(limit)) {
    return Error(
        Reason::kLimit,
        "a reply with {}{} would have up to {:.0f} bytes, and max-message-size is {}; keep a "
        "larger result in a session with store_as and no inline_limit, and fetch it with "
        "Download",
        ToString(outputs[0].type), outputs.size() > 1 ? " and the other outputs" : "", size, limit);
  }
  // Values are listed in a message, which grows by doubling, then written out, then copied by gRPC.
  const size_t copies = encoding_ == v1::ENCODING_VALUES ? 4 : 0;
  return ReplyCost{static_cast<size_t>(size), copies * static_cast<size_t>(size)};
}

void GrpcCaller::Reply(const JobResults& results, const std::string& graph_id) {
  for (size_t i = 0; i < results.returned.size(); ++i) {
    const TensorType& type = results.plan->outputs[i].type;
    const BufferPtr& elements = results.returned[i];
    if (elements != nullptr && encoding_ != v1::ENCODING_VALUES) {
      call_.reply.AppendTensor({kOutputsField}, {type, elements});
    } else {
      v1::RunResponse part;
      *part.add_outputs() = elements != nullptr ? EncodeAsValues({type, elements}) : Encode(type);
      call_.reply.Append(part);
    }
  }
  StackArena arena;
  auto& rest = arena.Make<v1::RunResponse>();
  if (!graph_id.empty()) rest.set_graph_id(graph_id);
  v1::RunStats& stats = *rest.mutable_stats();
  stats.set_device(results.device->name());
  if (call_.queued.count() > 0) Store(call_.queued, *stats.mutable_queued());
  if (results.planned.count() > 0) Store(results.planned, *stats.mutable_planned());
  Store(results.computed, *stats.mutable_computed());
  for (const auto& [primitive, nodes, computed] : results.steps) {
    v1::Step& step = *stats.add_steps() = Describe(primitive, nodes);
    Store(computed, *step.mutable_computed());
  }
  call_.reply.Append(rest);
}

}  // namespace tensord
