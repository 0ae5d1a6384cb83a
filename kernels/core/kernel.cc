#include "kernels/core/kernel.h"

namespace tensord {

const MapInput* Stage::mask() const {
  const auto* reduce = std::get_if<Reduce>(&primitive);
  if (reduce == nullptr || !reduce->masked || program.instructions.empty()) return nullptr;
  return &program.inputs[program.instructions.back().operands[0]];
}

Kernel Kernel::Copying(DType dtype, const Layout& input) {
  return {{{Map{}, {{{dtype, input.Collapsed()}}, {}, ElementCount(input.shape)}}}};
}

const Reduce* Kernel::reduction() const {
  for (const Stage& stage : stages) {
    if (const auto* reduce = std::get_if<Reduce>(&stage.primitive)) return reduce;
  }
  return nullptr;
}

const Traits& Kernel::traits() const {
  return reduction() != nullptr ? Reduce::kTraits : TraitsOf(stages.back().primitive);
}

double Kernel::Work() const {
  double work = 0;
  for (const Stage& stage : stages) {
    work += static_cast<double>(stage.program.count) * stage.program.register_count() +
            std::visit([&](const auto& any) { return any.Work(stage.operands); }, stage.primitive);
  }
  return work;
}

size_t Kernel::Footprint() const {
  constexpr size_t kPerItem = 128;
  size_t bytes = 0;
  for (const Stage& stage : stages) {
    bytes +=
        sizeof(Stage) + kPerItem * (stage.program.register_count() + 2 * stage.operands.size());
    for (const MapInput& input : stage.program.inputs) bytes += 16 * input.layout.shape.size();
  }
  return bytes;
}

}  // namespace tensord
