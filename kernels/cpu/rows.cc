// Kernels that work row by row. All stages run on one band of rows before any goes on to the next.
#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "kernels/cpu/folder.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

// Whether the rows only pass through a reduction, as long as its retries are masked out. Memory
// serves that best many rows at a time, with no prefetching.
bool PassesOnce(const Kernel& kernel, const VectorKernels& kernels) {
  const auto passes = [&](const Stage& stage) {
    return stage.mask() == nullptr && stage.program.count > kernel.reduction()->span.outer;
  };
  const Stage& first = kernel.stages.front();
  return std::holds_alternative<Reduce>(first.primitive) && passes(first) &&
         std::ranges::count_if(kernel.stages, passes) == 1 &&
         Folder(first, kernels).reads_in_place();
}

// Each band sets out anew on the stages that have one value for each row, so it is as large as the
// cache allows. That is less if a stage keeps all its elements for a later one.
int64_t ElementsOfABand(const Kernel& kernel) {
  const auto keeps_all = [&](const Stage& stage) {
    return std::holds_alternative<Map>(stage.primitive) &&
           stage.program.count > kernel.reduction()->span.outer;
  };
  return std::any_of(kernel.stages.begin(), kernel.stages.end() - 1, keeps_all) ? kBand : 2 * kBand;
}

class Rows {
 public:
  Rows(const Kernel& kernel, const VectorKernels& kernels)
      : span_(kernel.reduction()->span),
        passes_once_(PassesOnce(kernel, kernels)),
        band_(std::clamp<int64_t>(
            (passes_once_ ? kBandInPlace : ElementsOfABand(kernel)) / span_.length, 1,
            span_.outer)) {
    size_t widest = 0;
    for (const Stage& stage : kernel.stages) {
      widest = std::max(widest, SizeOf(stage.program.result_dtype()));
    }
    size_t start = band_ * span_.length * widest;  // First comes room for a fold.
    for (const Stage& stage : kernel.stages) {
      const auto* reduce = std::get_if<Reduce>(&stage.primitive);
      const DType dtype = stage.program.result_dtype();
      const int64_t per_row = stage.program.count / span_.outer;
      const auto result_bytes = static_cast<int64_t>((reduce ? 1 : per_row) * SizeOf(dtype));
      start = DivideRoundingUp(start, kCacheLine) * kCacheLine;
      streams_ = &stage == &kernel.stages.back() && reduce == nullptr && IsWorthStreaming(kernel) &&
                 band_ * result_bytes % kCacheLine == 0;
      PreparedStage& prepared = stages_.emplace_back();
      prepared.elements = per_row;
      prepared.result_bytes = result_bytes;
      prepared.start = start;
      prepared.mask = stage.mask();
      prepared.output = stage.output;
      if (reduce != nullptr) {
        prepared.folder.emplace(stage, kernels);
      } else {
        prepared.map.emplace(stage.program, kernels, streams_);
      }
      start += band_ * result_bytes;
      registers_ += stage.program.register_count();
      if (!stage.program.instructions.empty() && prepared.mask == nullptr)
        computed_per_row_ += per_row;
      for (const MapInput& input : stage.program.inputs) NoteIfInOrder(input);
    }
  }

  void Run(const Launch& launch) const {
    launch.InParallel(DivideRoundingUp(span_.outer, band_), band_ * span_.length * registers_,
                      [&](int64_t first, int64_t count) {
                        std::byte* const room = Scratch(stages_.back().start);
                        absl::InlinedVector<const std::byte*, 16> results;
                        for (const PreparedStage& prepared : stages_)
                          results.push_back(room + prepared.start);
                        for (int64_t band = first; band < first + count; ++band) {
                          RunBand(launch, band * band_, room, results);
                        }
                      });
  }

 private:
  struct PreparedStage {
    // Of one row: the program's elements, and the bytes of the stage's results.
    int64_t elements;
    int64_t result_bytes;
    // Of its results in scratch memory.
    size_t start;
    const MapInput* mask;
    std::optional<int> output;
    // It has one of the two.
    std::optional<Interpreter> map;
    std::optional<Folder> folder;
  };

  // An input whose rows lie one after another.
  struct InOrder {
    int buffer;
    int64_t first;
    int64_t row_bytes;
    bool operator==(const InOrder&) const = default;
  };

  void NoteIfInOrder(const MapInput& input) {
    if (passes_once_ || input.source != MapInput::Source::kBuffer || !input.layout.IsContiguous())
      return;
    const auto size = static_cast<int64_t>(SizeOf(input.dtype));
    const InOrder rows{input.index, input.layout.offset * size,
                       input.layout.shape[0] / span_.outer * size};
    if (std::ranges::count(in_order_, rows) == 0) in_order_.push_back(rows);
  }

  void RunBand(const Launch& launch, int64_t row, std::byte* room,
               Interpreter::Buffers results) const {
    const int64_t rows = std::min(band_, span_.outer - row);
    const int64_t next_rows = std::min(band_, span_.outer - row - rows);
    std::byte* const output = launch.output + row * stages_.back().result_bytes;
    // Only the first stage and the last would touch memory, and it would idle in between.
    Lookahead lookahead(rows * computed_per_row_);
    for (const auto& [buffer, first, bytes] : in_order_) {
      lookahead.Add(launch.buffers[buffer] + first + (row + rows) * bytes, next_rows * bytes);
    }
    if (!streams_) lookahead.Add(output, rows * stages_.back().result_bytes);
    const Interpreter::Band band{results, lookahead};
    for (const PreparedStage& prepared : stages_) {
      if (launch.stop.stop_requested()) return;
      std::byte* const out = &prepared == &stages_.back() ? output : room + prepared.start;
      const int64_t begin = row * prepared.elements;
      const int64_t count = rows * prepared.elements;
      if (prepared.mask != nullptr && prepared.mask->source == MapInput::Source::kStage &&
          NoneIsTrue(results[prepared.mask->index], rows)) {
        std::memset(out, 0, rows * prepared.result_bytes);
      } else if (prepared.folder) {
        prepared.folder->Fold(launch.buffers, begin, rows, prepared.elements, 1, out, room, &band);
      } else if (prepared.map) {
        prepared.map->Run(launch.buffers, begin, count, out, &band);
      }
      if (prepared.output) {
        std::memcpy(launch.addresses.outputs[*prepared.output] + row * prepared.result_bytes, out,
                    rows * prepared.result_bytes);
      }
    }
  }

  const Span& span_;
  bool passes_once_;
  int64_t band_;
  std::deque<PreparedStage> stages_;
  std::vector<InOrder> in_order_;
  int64_t registers_ = 0;
  int64_t computed_per_row_ = 0;
  bool streams_ = false;
};

}  // namespace

Prepared PrepareRows(const Kernel& kernel, const Processor& processor) {
  return {std::bind_front(&Rows::Run, std::make_shared<const Rows>(kernel, processor.kernels))};
}

}  // namespace tensord::cpu
