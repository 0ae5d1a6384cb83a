#include "kernels/cpu/interpreter.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// Small blocks interleave the wait for memory with the arithmetic; large ones make fewer calls.
constexpr int64_t kBlockBytes = 512;
constexpr int64_t kPrefetchBytes = 1024;
constexpr int64_t kCacheLine = 64;

// Lets memory work on a later block while the processor computes this one.
void PrefetchAfter(const std::byte* block, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(block + kPrefetchBytes + i);
}

size_t Index(DType dtype) { return static_cast<size_t>(dtype); }

// Where an input's offsets count from, and the position there of the range's first element.
std::pair<const std::byte*, int64_t> Locate(const MapInput& input, Interpreter::Buffers buffers,
                                            Interpreter::Buffers stages, int64_t begin) {
  if (input.source == MapInput::Source::kStage) return {stages[input.index], 0};
  return {input.in_memory() ? buffers[input.index] : nullptr, begin};
}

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
  const auto call = [&](VectorKernel kernel, std::span<const int> in) {
    calls_.push_back({kernel, place_count_, {in[0], in[in.size() / 2], in.back()}});
    return place_count_++;
  };
  const auto convert = [&](VectorKernel kernel, int place) { return call(kernel, {&place, 1}); };

  for (const auto& [opcode, dtype, operands] : program_.instructions) {
    const DType given = program_.dtype_of(operands.back());
    const VectorKernels::ByDType& row = kernels.math[static_cast<size_t>(opcode)];
    Few<int> in;
    for (const int reg : operands) in.push_back(places[reg]);
    if (opcode == Opcode::kGather || row[Index(given)] != nullptr) {
      places.push_back(call(row[Index(given)], in));
      continue;
    }
    if (IsHalf(given)) {
      for (int& place : in) place = convert(kernels.cast[Index(given)][kFloat], place);
    }
    const size_t from = Index(Widened(given));
    const size_t to = Index(Widened(dtype));
    int value = in[0];
    if (opcode != Opcode::kCast) {
      value = call(row[from], in);
    } else if (from != to) {
      value = convert(IsHalf(dtype) ? kernels.round_to_odd[from] : kernels.cast[from][to], value);
    }
    places.push_back(IsHalf(dtype) ? convert(kernels.cast[kFloat][Index(dtype)], value) : value);
  }
}

// Renumbers the places so that a dead temporary's is used again, which keeps them all in cache.
void Interpreter::ShareTemporaries() {
  const int input_count = static_cast<int>(program_.inputs.size());
  Few<const Call*> last_use(place_count_);
  for (const Call& call : calls_) {
    for (const int operand : call.in) last_use[operand] = &call;
  }

  Few<int> renamed(place_count_);
  for (int input = 0; input < input_count; ++input) renamed[input] = input;
  Few<int> vacant;
  place_count_ = input_count;
  for (Call& call : calls_) {
    // Not an operand's own place: a cast may write wider elements than it reads.
    if (vacant.empty() || &call == &calls_.back()) vacant.push_back(place_count_++);
    renamed[call.out] = vacant.back();
    vacant.pop_back();
    for (const int operand : call.in) {
      if (operand < input_count || last_use[operand] != &call) continue;
      last_use[operand] = nullptr;
      vacant.push_back(renamed[operand]);
    }
    call.out = renamed[call.out];
    for (int& operand : call.in) operand = renamed[operand];
  }
}

const std::byte* Interpreter::Elements(Buffers buffers, int64_t begin, int64_t count,
                                       std::byte* room, Buffers stages) const {
  if (calls_.empty()) {
    const auto [data, position] = Locate(program_.inputs[0], buffers, stages, begin);
    const std::byte* elements =
        data ? Walker(program_.inputs[0], position).Borrow(data, count) : nullptr;
    if (elements != nullptr) return elements;
  }
  Run(buffers, begin, count, room, stages);
  return room;
}

void Interpreter::Run(Buffers buffers, int64_t begin, int64_t total, std::byte* result,
                      Buffers stages) const {
  const auto result_size = static_cast<int64_t>(SizeOf(program_.result_dtype()));
  if (calls_.empty()) {
    const auto [data, position] = Locate(program_.inputs[0], buffers, stages, begin);
    Walker(program_.inputs[0], position).Read(data, result, total);
    return;
  }

  // At least 4 bytes an element, for widened halves.
  const auto widest = static_cast<int64_t>(std::max(program_.widest_element(), sizeof(float)));
  const int64_t block = std::max<int64_t>(kBlockBytes / widest, kLaneMultiple);
  std::byte* const scratch = Scratch<Use::kRegisters>(place_count_ * block * widest);
  const auto home = [&](size_t place) { return scratch + place * block * widest; };
  Few<const std::byte*> places;
  while (std::ssize(places) < place_count_) places.push_back(home(places.size()));

  struct Source {
    const std::byte* data;
    Walker walker;
  };
  Few<Source> sources;  // By input.
  Few<size_t> changing;
  for (const MapInput& input : program_.inputs) {
    const size_t place = sources.size();
    const auto [data, position] = Locate(input, buffers, stages, begin);
    sources.push_back({data, Walker(input, position)});
    if (input.source == MapInput::Source::kTable) continue;
    if (input.layout.IsUniform() && total >= block) {
      sources.back().walker.Read(data, home(place), block);  // The same for every block.
    } else {
      changing.push_back(place);
    }
  }

  for (int64_t left = total; left > 0; left -= block, result += block * result_size) {
    // A short last block is padded in scratch memory, so that kernels see only whole vectors.
    const int64_t count = std::min(left, block);
    const int64_t padded = (count + kLaneMultiple - 1) / kLaneMultiple * kLaneMultiple;
    for (const size_t place : changing) {
      auto& [data, walker] = sources[place];
      const int64_t size = walker.element_size();
      if (const std::byte* elements =
              count == padded && data ? walker.Borrow(data, count) : nullptr) {
        PrefetchAfter(elements, count * size);
        places[place] = elements;
      } else {
        walker.Read(data, home(place), count);
        if (count != padded) std::memset(home(place) + count * size, 0, (padded - count) * size);
        places[place] = home(place);
      }
    }
    PrefetchAfter(result, count * result_size);
    places.back() = count == padded ? result : home(places.size() - 1);
    for (const auto& [kernel, place, in] : calls_) {
      auto* out = const_cast<std::byte*>(places[place]);
      if (kernel != nullptr) {
        kernel(out, places[in[0]], places[in[1]], places[in[2]], padded);
        continue;
      }
      auto& [table, walker] = sources[in[0]];
      walker.Gather(table, reinterpret_cast<const int64_t*>(places[in[1]]), out, count);
      std::memset(out + count * walker.element_size(), 0, (padded - count) * walker.element_size());
    }
    if (count != padded) std::memcpy(result, places.back(), count * result_size);
  }
}

}  // namespace tensord::cpu
