#include "kernels/cpu/interpreter.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/core/buffer.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// Large blocks make fewer calls, but ask memory for more at once than it takes without a wait.
constexpr int64_t kMostRegisterBytes = 2048;
constexpr int64_t kMostFetchedBytes = 1536;
// Where nothing is fetched, registers may be twice as large, if all of them fit in this.
constexpr int64_t kCachedBytes = 32 << 10;
constexpr int64_t kPrefetchBytes = 2048;

// As a scalar does, or a short row that is broadcast.
bool RepeatsWithin(const Layout& layout, int64_t block) {
  return layout.strides[0] == 0 && block % (ElementCount(layout.shape) / layout.shape[0]) == 0;
}

int64_t Padded(int64_t count) { return DivideRoundingUp(count, kLaneMultiple) * kLaneMultiple; }

// Computes one block. `gather(table, offsets, out)` does what no kernel can.
template <class Gather>
void Invoke(const Routine& routine, std::span<const std::byte*> places, int64_t padded,
            const Gather& gather) {
  for (const auto& [kernel, place, in, chain, first_link] : routine.invocations) {
    auto* out = const_cast<std::byte*>(places[place]);
    if (chain != nullptr) {
      chain(places[in[0]], &routine.links[first_link], places.data(), padded);
    } else if (kernel != nullptr) {
      kernel(out, places[in[0]], places[in[1]], places[in[2]], padded);
    } else {
      gather(in[0], places[in[1]], out);
    }
  }
}

// Gives an input's elements, a block at a time.
class Source {
 public:
  // `place` is where the kernels look for them.
  Source(const std::byte* data, const Walker& walker, std::byte* home, const std::byte*& place)
      : data_(data), walker_(walker), home_(home), place_(&place) {}

  void Next(int64_t count, int64_t padded, bool prefetches, const Loops& loops) {
    if (const std::byte* elements =
            count == padded && data_ ? walker_.Borrow(data_, count) : nullptr) {
      // Memory works on a later block while the processor computes this one.
      if (prefetches) Prefetch(elements + kPrefetchBytes, count * walker_.element_size());
      *place_ = elements;
      return;
    }
    *place_ = home_;
    if (prefetches && data_ != nullptr) walker_.PrefetchIfDense(data_, count, kPrefetchBytes);
    const int64_t repeated = data_ != nullptr ? walker_.Repeated(count) : -1;
    if (repeated >= 0 && repeated == filled_with_) return walker_.Advance(count);
    filled_with_ = repeated;
    walker_.Read(data_, home_, count, &loops);
    Pad(home_, count, padded);
  }

  // The next elements are all the same.
  void NextScalar(int64_t count) {
    *place_ = data_ + walker_.Repeated(count) * walker_.element_size();
    walker_.Advance(count);
  }

  void Gather(const std::byte* offsets, std::byte* out, int64_t count, int64_t padded) {
    walker_.Gather(data_, reinterpret_cast<const int64_t*>(offsets), out, count);
    Pad(out, count, padded);
  }

 private:
  void Pad(std::byte* elements, int64_t count, int64_t padded) const {
    const int64_t size = walker_.element_size();
    if (count != padded) std::memset(elements + count * size, 0, (padded - count) * size);
  }

  const std::byte* data_;
  Walker walker_;
  std::byte* home_;
  const std::byte** place_;
  // The offset of the element that fills its home, if one does, as a row's mean might.
  int64_t filled_with_ = -1;
};

}  // namespace

Interpreter::Interpreter(const MapProgram& program, const VectorKernels& kernels, bool streams)
    : program_(program),
      kernels_(kernels),
      streams_(streams),
      routine_(program, kernels, streams),
      widest_(static_cast<int64_t>(std::max(program.widest_element(), sizeof(float)))),
      result_size_(static_cast<int64_t>(SizeOf(program.result_dtype()))) {
  for (const MapInput& input : program.inputs) {
    if (input.in_memory() && std::ranges::count(input.layout.strides, 0) == 0) {
      fetched_ += static_cast<int64_t>(SizeOf(input.dtype));
    }
  }
  is_far_ = program.count > static_cast<int64_t>(kBeyondTheCache) / (fetched_ + result_size_);
}

const std::byte* Interpreter::Elements(Buffers buffers, int64_t begin, int64_t count,
                                       std::byte* room, const Band* band) const {
  if (routine_.invocations.empty()) {
    const MapInput& input = program_.inputs[0];
    const auto [data, position] = Locate(input, buffers, band, begin);
    if (data != nullptr && input.layout.IsContiguous()) {
      return data + (input.layout.offset + position) * result_size_;
    }
    const std::byte* elements = data ? Walker(input, position).Borrow(data, count) : nullptr;
    if (elements != nullptr) return elements;
  }
  Run(buffers, begin, count, room, band);
  return room;
}

std::pair<const std::byte*, int64_t> Interpreter::Locate(const MapInput& input, Buffers buffers,
                                                         const Band* band, int64_t begin) {
  if (input.source == MapInput::Source::kStage) return {band->stages[input.index], 0};
  return {input.in_memory() ? buffers[input.index] : nullptr, begin};
}

int64_t Interpreter::BlockFor(int64_t fetched_per_element) const {
  int64_t most = kMostRegisterBytes / widest_;
  if (fetched_per_element > 0) {
    most = std::min(most, kMostFetchedBytes / fetched_per_element);
  } else if (2 * kMostRegisterBytes * routine_.place_count <= kCachedBytes) {
    most *= 2;
  }
  return static_cast<int64_t>(std::max(std::bit_floor<size_t>(most), kLaneMultiple));
}

void Interpreter::RunAsOneBlock(Buffers buffers, std::byte* result) const {
  const int64_t count = program_.count;
  const int64_t padded = Padded(count);
  const int64_t room = padded * widest_;
  const int place_count = routine_.place_count;
  std::byte* const homes = Scratch<Use::kRegisters>(place_count * (room + sizeof(void*)));
  const std::span places(reinterpret_cast<const std::byte**>(homes + place_count * room),
                         place_count);
  for (int place = 0; place < place_count; ++place) places[place] = homes + place * room;
  const auto pad = [&](std::byte* elements, int64_t size) {
    if (count != padded) std::memset(elements + count * size, 0, (padded - count) * size);
  };

  for (size_t place = 0; place < program_.inputs.size(); ++place) {
    const MapInput& input = program_.inputs[place];
    if (input.source == MapInput::Source::kTable) continue;
    const std::byte* const data = input.in_memory() ? buffers[input.index] : nullptr;
    if (data != nullptr && count == padded && input.layout.IsContiguous()) {
      places[place] = data + input.layout.offset * SizeOf(input.dtype);
      continue;
    }
    Walker walker(input, 0);
    walker.Read(data, homes + place * room, count, &kernels_.loops);
    pad(homes + place * room, walker.element_size());
  }
  if (count == padded) places.back() = result;
  Invoke(routine_, places, padded, [&](int table, const std::byte* offsets, std::byte* out) {
    const MapInput& input = program_.inputs[table];
    Walker walker(input, 0);
    walker.Gather(buffers[input.index], reinterpret_cast<const int64_t*>(offsets), out, count);
    pad(out, walker.element_size());
  });
  if (count != padded) std::memcpy(result, places.back(), count * result_size_);
}

void Interpreter::Run(Buffers buffers, int64_t begin, int64_t total, std::byte* result,
                      const Band* band) const {
  if (routine_.invocations.empty() && !streams_) {
    const auto [data, position] = Locate(program_.inputs[0], buffers, band, begin);
    Walker(program_.inputs[0], position).Read(data, result, total, &kernels_.loops);
    return;
  }

  if (total == program_.count && total * widest_ <= kMostRegisterBytes && band == nullptr &&
      routine_.row == 0) {
    return RunAsOneBlock(buffers, result);
  }

  const bool prefetches = is_far_ && band == nullptr;
  const int64_t block = BlockFor(prefetches ? fetched_ + (streams_ ? 0 : result_size_) : 0);
  const int64_t row = routine_.row;
  std::byte* const scratch = Scratch<Use::kRegisters>(routine_.place_count * block * widest_);
  const auto home = [=, room = block * widest_](size_t place) { return scratch + place * room; };
  SmallVector<const std::byte*> place_list;
  while (std::ssize(place_list) < routine_.place_count)
    place_list.push_back(home(place_list.size()));
  const std::span places(place_list.data(), place_list.size());

  SmallVector<Source> sources;  // By input.
  SmallVector<Source*> changing;
  sources.reserve(program_.inputs.size());
  for (const MapInput& input : program_.inputs) {
    const size_t place = sources.size();
    const auto [data, position] = Locate(input, buffers, band, begin);
    Source& source =
        sources.emplace_back(data, Walker(input, position), home(place), places[place]);
    if (input.source == MapInput::Source::kTable) continue;
    if (std::ranges::count(routine_.scalars, place) > 0) continue;
    if (RepeatsWithin(input.layout, row > 0 ? kLaneMultiple : block) && total >= block) {
      source.Next(block, block, /*prefetches=*/false, kernels_.loops);  // The same for every block.
    } else {
      changing.push_back(&source);
    }
  }

  int64_t in_row = row > 0 ? row - begin % row : total;
  for (int64_t left = total, count = 0; left > 0; left -= count, result += count * result_size_) {
    // A short last block is padded in scratch memory, so that kernels see only whole vectors.
    count = std::min({left, block, in_row});
    if ((in_row -= count) == 0) in_row = row;
    const int64_t padded = Padded(count);
    for (Source* source : changing) source->Next(count, padded, prefetches, kernels_.loops);
    for (const int input : routine_.scalars) sources[input].NextScalar(count);
    if (band != nullptr) band->lookahead.Advance(count);
    if (prefetches && !streams_) Prefetch(result + kPrefetchBytes, count * result_size_);
    const bool in_place = count == padded && streams_ == routine_.streams;
    if (!routine_.invocations.empty()) places.back() = in_place ? result : home(places.size() - 1);
    Invoke(routine_, places, padded, [&](int table, const std::byte* offsets, std::byte* out) {
      sources[table].Gather(offsets, out, count, padded);
    });
    if (count != padded) {
      std::memcpy(result, places.back(), count * result_size_);
    } else if (!in_place) {
      kernels_.loops.stream(result, places.back(), count * result_size_);
    }
  }
}

}  // namespace tensord::cpu
