#include "kernels/cpu/interpreter.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/cpu/reader.h"

namespace tensord::cpu {
namespace {

// Small blocks interleave the wait for memory with the arithmetic; large ones make fewer calls.
constexpr int64_t kBlockBytes = 512;
constexpr int64_t kPrefetchBytes = 1024;
constexpr int64_t kCacheLine = 64;

struct alignas(kCacheLine) CacheLine {
  std::byte bytes[kCacheLine];  // NOLINT(modernize-avoid-c-arrays)
};

std::byte* Scratch(int64_t bytes) {
  thread_local std::vector<CacheLine> lines;
  if (std::ssize(lines) * kCacheLine < bytes) lines.resize(bytes / kCacheLine);
  return lines.data()->bytes;
}

// Lets memory work on a later block while the processor computes this one.
void PrefetchAfter(const std::byte* block, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(block + kPrefetchBytes + i);
}

size_t Index(DType dtype) { return static_cast<size_t>(dtype); }

}  // namespace

Interpreter::Interpreter(const MapProgram& program, const VectorKernels& kernels)
    : program_(program) {
  Translate(kernels);
  ShareTemporaries();
}

// Gives every call a place of its own. Half types are widened before, and rounded after, each op.
void Interpreter::Translate(const VectorKernels& kernels) {
  constexpr size_t kFloat = static_cast<size_t>(DType::kFloat32);
  Few<int> places;  // By register.
  while (places.size() < program_.inputs.size()) places.push_back(place_count_++);
  const auto call = [&](VectorKernel kernel, int a, int b) {
    calls_.push_back({kernel, place_count_, a, b});
    return place_count_++;
  };
  const auto widened = [&](int reg) {
    const DType dtype = program_.dtype_of(reg);
    if (!IsHalf(dtype)) return places[reg];
    return call(kernels.cast[Index(dtype)][kFloat], places[reg], places[reg]);
  };
  const auto computed_as = [](DType dtype) { return IsHalf(dtype) ? kFloat : Index(dtype); };

  for (const Instruction& instruction : program_.instructions) {
    const size_t from = computed_as(program_.dtype_of(instruction.operands[0]));
    const size_t to = computed_as(instruction.dtype);
    int value = widened(instruction.operands[0]);
    if (instruction.opcode != Opcode::kCast) {
      const int other = instruction.operands.size() > 1 ? widened(instruction.operands[1]) : value;
      value = call(kernels.math[static_cast<size_t>(instruction.opcode)][to], value, other);
    } else if (from != to) {
      value = call(IsHalf(instruction.dtype) ? kernels.round_to_odd[from] : kernels.cast[from][to],
                   value, value);
    }
    if (IsHalf(instruction.dtype)) {
      value = call(kernels.cast[kFloat][Index(instruction.dtype)], value, value);
    }
    places.push_back(value);
  }
}

// Renumbers the places so that a dead temporary's is used again, which keeps them all in cache.
void Interpreter::ShareTemporaries() {
  const int input_count = static_cast<int>(program_.inputs.size());
  Few<const Call*> last_use(place_count_);
  for (const Call& call : calls_) last_use[call.a] = last_use[call.b] = &call;

  Few<int> renamed(place_count_);
  for (int input = 0; input < input_count; ++input) renamed[input] = input;
  Few<int> vacant;
  place_count_ = input_count;
  for (Call& call : calls_) {
    // Not an operand's own place: a cast may write wider elements than it reads.
    if (vacant.empty() || &call == &calls_.back()) vacant.push_back(place_count_++);
    renamed[call.out] = vacant.back();
    vacant.pop_back();
    for (const int operand : {call.a, call.b}) {
      if (operand < input_count || last_use[operand] != &call) continue;
      last_use[operand] = nullptr;
      vacant.push_back(renamed[operand]);
    }
    call = {call.kernel, renamed[call.out], renamed[call.a], renamed[call.b]};
  }
}

void Interpreter::Run(std::span<const Buffer* const> inputs, Buffer& output, int64_t begin,
                      int64_t end) const {
  const auto result_size = static_cast<int64_t>(SizeOf(program_.result_dtype()));
  std::byte* result = output.data() + begin * result_size;
  if (calls_.empty()) {
    Reader(program_.inputs[0], inputs[0]->data(), begin).CopyTo(result, end - begin);
    return;
  }

  // At least 4 bytes an element, for widened halves.
  const auto widest = static_cast<int64_t>(std::max(program_.widest_element(), sizeof(float)));
  const int64_t block = std::max<int64_t>(kBlockBytes / widest, kLaneMultiple);
  std::byte* const scratch = Scratch(place_count_ * block * widest);
  const auto home = [&](size_t place) { return scratch + place * block * widest; };
  Few<const std::byte*> places;
  while (std::ssize(places) < place_count_) places.push_back(home(places.size()));

  struct Source {
    size_t place;
    Reader reader;
  };
  Few<Source> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Reader reader(program_.inputs[i], inputs[i]->data(), begin);
    if (program_.inputs[i].layout.IsUniform() && end - begin >= block) {
      reader.CopyTo(home(i), block);  // The same for every block.
    } else {
      sources.push_back({i, std::move(reader)});
    }
  }

  for (int64_t left = end - begin; left > 0; left -= block, result += block * result_size) {
    // A short last block is padded in scratch memory, so that kernels see only whole vectors.
    const int64_t count = std::min(left, block);
    const int64_t padded = (count + kLaneMultiple - 1) / kLaneMultiple * kLaneMultiple;
    for (auto& [place, reader] : sources) {
      const int64_t size = reader.element_size();
      if (const std::byte* elements = count == padded ? reader.Borrow(count) : nullptr) {
        PrefetchAfter(elements, count * size);
        places[place] = elements;
      } else {
        reader.CopyTo(home(place), count);
        std::memset(home(place) + count * size, 0, (padded - count) * size);
        places[place] = home(place);
      }
    }
    PrefetchAfter(result, count * result_size);
    places.back() = count == padded ? result : home(places.size() - 1);
    for (const Call& call : calls_) {
      call.kernel(const_cast<std::byte*>(places[call.out]), places[call.a], places[call.b], padded);
    }
    if (count != padded) std::memcpy(result, places.back(), count * result_size);
  }
}

}  // namespace tensord::cpu
