#include "server/runtime/models/model.h"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>

#include "server/runtime/models/tracer.h"

namespace tensord {
namespace {

// The first few.
template <class Range, class Name>
std::string Listed(const Range& items, const Name& name_of) {
  constexpr size_t kMostListed = 12;
  std::vector<std::string> names;
  for (const auto& item : items) {
    if (names.size() > kMostListed) break;
    names.push_back(names.size() < kMostListed ? name_of(item) : "...");
  }
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::string ToString(const Model::Port& port) {
  return fmt::format("{}{}", NameOf(port.dtype), port.shape ? ToString(*port.shape) : "[...]");
}

std::string DescribeModel(std::string_view reference) {
  return reference.empty() ? "the model" : "model " + Quote(reference);
}

absl::Status Model::CheckInputCount(size_t count) const {
  if (count == inputs.size()) return absl::OkStatus();
  return Error(Reason::kMalformed, "takes {} ({}), but {} came", Counted(inputs.size(), "input"),
               Listed(inputs, [](const Port& port) { return Quote(port.name); }), count);
}

absl::Status Model::CheckInput(size_t index, const TensorType& type) const {
  const Port& port = inputs[index];
  const auto fits = [](int64_t a, int64_t b) {
    return a == b || a == kUnknownExtent || b == kUnknownExtent;
  };
  const bool has_its_shape = !port.shape || std::ranges::equal(*port.shape, type.shape, fits);
  if (type.dtype == port.dtype && has_its_shape) return absl::OkStatus();
  return Error(has_its_shape ? Reason::kDType : Reason::kShape, "input {} must be {}, not {}",
               Quote(port.name), ToString(port), ToString(type));
}

Arrays Model::Call(Tracer& tracer, Arrays arguments) const {
  OrFail(CheckInputCount(arguments.size()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    Array& x = arguments[i];
    if (x.is_scalar() && PromoteWithScalar(inputs[i].dtype, x.dtype()) == inputs[i].dtype) {
      // A number takes the dtype of the tensor that it is put in, or is refused.
      const Array place =
          tracer.Apply("zeros", {}, {{"shape", Ints()}, {"dtype", inputs[i].dtype}})[0];
      x = tracer.Apply("update_slice", Arrays{place, x},
                       {{"starts", Ints()}, {"stops", Ints()}})[0];
    }
    OrFail(CheckInput(i, x.type()));
  }
  Arrays results = trace(tracer, std::move(arguments));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (results[i].dtype() == outputs[i].dtype) continue;
    Fail(Reason::kDType, "output {} is declared as {}, but its ops give {}", Quote(outputs[i].name),
         ToString(outputs[i]), ToString(results[i].type()));
  }
  return results;
}

absl::StatusOr<ModelSet::Found> ModelSet::Find(std::string_view reference) const {
  const std::string_view name = reference.substr(0, reference.find('/'));
  const auto entry = entries.find(name);
  if (entry == entries.end()) {
    if (device == nullptr) {
      return Error(Reason::kModelNotFound, "there is no model {}; the server has no --models",
                   Quote(name));
    }
    return Error(Reason::kModelNotFound, "there is no model {}; the server has: {}", Quote(name),
                 Listed(entries, [](const auto& other) { return Quote(other.first); }));
  }
  const auto& [versions, default_version] = entry->second;
  const std::string wanted = name == reference ? std::to_string(default_version)
                                               : std::string(reference.substr(name.size() + 1));
  const auto number_of = [](const auto& version) { return std::to_string(version.first); };
  const auto found = std::ranges::find(versions, wanted, number_of);
  if (found == versions.end()) {
    return Error(Reason::kModelNotFound, "model {} has no version {}; it has: {}", Quote(name),
                 Quote(wanted), Listed(versions, number_of));
  }
  const auto& model = found->second.model;
  if (model.ok()) return Found{**model, found->first};
  return Error(Reason::kModelNotReady, "model {} is not ready: {}", Quote(name),
               std::string(model.status().message()));
}

}  // namespace tensord
