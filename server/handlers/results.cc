#include "server/handlers/results.h"

#include <algorithm>
#include <unordered_set>

#include "kernels/core/errors.h"
#include "proto/codec.h"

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

}  // namespace

absl::Status CheckOptions(const Call& call, const v1::Options& options) {
  if (!v1::Encoding_IsValid(options.encoding())) {
    return Error(Reason::kMalformed, "encoding {} is unknown",
                 static_cast<int>(options.encoding()));
  }
  const auto& names = options.store_as();
  std::unordered_set<std::string_view> stored;
  for (const std::string& name : names) {
    if (name.empty()) continue;
    RETURN_IF_ERROR(InContext("store_as", CheckStorable(name)));
    if (!stored.insert(name).second) {
      return Error(Reason::kMalformed, "store_as has {} twice", Quote(name));
    }
  }
  if (stored.empty() && options.release().empty()) return absl::OkStatus();
  const Names released(options.release().begin(), options.release().end());
  RETURN_IF_ERROR(InContext("release", CheckReleasable(released)));
  RETURN_IF_ERROR(call.RequireSession(stored.empty() ? "release" : "store_as"));
  return call.session->CheckRoom({stored.begin(), stored.end()}, released);
}

absl::Status CheckResultCount(const v1::Options& options, size_t count) {
  const size_t names = options.store_as_size();
  if (names == 0 || names == count) return absl::OkStatus();
  return Error(Reason::kMalformed, "store_as has {} for {}", Counted(names, "name"),
               Counted(count, "result"));
}

size_t ViewsAbove(const v1::Options& options) {
  // A smaller one is copied, so that it does not keep a large buffer alive.
  constexpr size_t kWorthAView = 4096;
  const auto& names = options.store_as();
  if (names.empty() || std::ranges::any_of(names, &std::string::empty)) return SIZE_MAX;
  return std::max<size_t>(options.inline_limit(), kWorthAView);
}

Results::Results(const Plan& plan, const v1::Options& options) : plan_(plan), options_(options) {
  constexpr size_t kStatsAndId = 160;
  constexpr size_t kTagsAndLengths = 24;
  reply_size_ = kStatsAndId;
  for (int i = 0; i < std::ssize(plan.outputs); ++i) {
    const TensorType& type = plan.outputs[i].type;
    const bool stored = !options.store_as().empty() && !options.store_as(i).empty();
    const bool returned = !stored || type.bytes() <= options.inline_limit();
    destinations_.push_back({.host = returned, .device = stored});
    const size_t content = returned ? type.count() * WireSizeOf(type.dtype, options.encoding()) : 0;
    reply_size_ +=
        static_cast<double>(kTagsAndLengths + kLongestVarint * type.shape.size() + content);
  }
}

size_t Results::HostBytes(const Device& device) const {
  // Values are listed in a message, which grows by doubling, then written out, then copied by gRPC.
  const int copies =
      (device.is_host() ? 0 : 1) + (options_.encoding() == v1::ENCODING_VALUES ? 4 : 0);
  return copies * static_cast<size_t>(reply_size_);
}

absl::Status Results::Deliver(const Execution& execution, Device& device, Call& call,
                              bool committed) const {
  std::vector<Session::Entry> stored;
  for (int i = 0; i < std::ssize(plan_.outputs); ++i) {
    const TensorType& type = plan_.outputs[i].type;
    const auto& [on_host, on_device] = execution.outputs[i];
    if (on_device != nullptr) {
      stored.emplace_back(options_.store_as(i),
                          Resident{type, on_device, &device, plan_.outputs[i].view});
    }
    if (on_host != nullptr && options_.encoding() != v1::ENCODING_VALUES) {
      call.reply.AppendTensor({kOutputsField}, {type, on_host});
    } else {
      v1::RunResponse part;
      *part.add_outputs() = on_host != nullptr ? EncodeAsValues({type, on_host}) : Encode(type);
      call.reply.Append(part);
    }
  }
  if (stored.empty()) return absl::OkStatus();
  if (!committed) RETURN_IF_ERROR(CheckNotStopped(call.stop));
  return call.session->Store(std::move(stored));
}

}  // namespace tensord
