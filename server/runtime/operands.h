// The operands of a request: checked first, and copied only once the request is sure to run.
#pragma once

#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/graph/frame.h"
#include "server/runtime/operand.h"
#include "server/runtime/request.h"

namespace tensord {

// The elements of the tensors that came with a request, by operand. Only its protocol can read
// them.
class Contents {
 public:
  virtual ~Contents() = default;

  // Fails if Read would.
  virtual absl::Status Check(size_t operand) const = 0;
  virtual absl::Status Read(size_t operand, DType dtype, Buffer& elements) const = 0;
  // They will not be read again.
  virtual void Drop() = 0;
};

class Operands {
 public:
  // Takes hold of the resident ones, and chooses the device: the one that is named, else that of
  // the resident operands, else the server's default. The program and `given` outlive the result.
  static Outcome<Operands> Take(const Request& request, const Program& program,
                                std::span<const Operand> given, std::string_view device);

  Device& device() const { return *device_; }
  // Whether the run or its operands are on one.
  bool use_a_gpu() const { return use_a_gpu_; }

  // Once. The frame takes over the resident tensors, and may write over those that nothing else
  // holds but names which the request releases or replaces.
  std::vector<Frame::Variable> Donate(const Session* session, const Names& released,
                                      const Names& replaced);

  // The rest are for those that are not yet where the device can read them.
  size_t BytesToLoad() const;
  // Beside what a plan counts.
  BytesByMemory MemoryToLoad() const;
  absl::Status CheckContents(const Contents& contents) const;
  absl::Status Load(const Contents& contents, const RunContext& context, Frame& frame);

 private:
  Operands(const Program& program, std::span<const Operand> given)
      : program_(&program), given_(given) {}

  absl::Status ChooseDevice(std::string_view name, const Devices& devices);
  absl::StatusOr<BufferPtr> Load(size_t index, const Contents& contents, const RunContext& context);
  // Null unless it is resident.
  const Device* DeviceOf(size_t index) const {
    return index < residents_.size() ? residents_[index].device : nullptr;
  }
  // Null unless Load copies it.
  const TensorType* TypeToLoad(size_t index) const;

  const Program* program_;
  std::span<const Operand> given_;
  std::vector<Resident> residents_;  // By index, as far as the last resident one.
  Device* device_ = nullptr;
  bool use_a_gpu_ = false;
};

}  // namespace tensord
