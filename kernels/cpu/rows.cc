// Kernels that work row by row. All stages run on one band of rows before any goes on to the next.
#include <algorithm>
#include <deque>
#include <vector>

#include "kernels/cpu/folder.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

// Whether the rows only pass through a reduction, as long as its retries are masked out. Memory
// serves that best many rows at a time, with no prefetching.
bool PassesOnce(const Job& job) {
  const auto passes = [&](const Stage& stage) {
    return stage.mask() == nullptr && stage.program.count > job.kernel.reduction()->span.outer;
  };
  const Stage& first = job.kernel.stages.front();
  return std::holds_alternative<Reduce>(first.primitive) && passes(first) &&
         std::ranges::count_if(job.kernel.stages, passes) == 1 &&
         Folder(first, job.kernels).reads_in_place();
}

class Rows {
 public:
  explicit Rows(const Job& job)
      : job_(job),
        span_(job.kernel.reduction()->span),
        passes_once_(PassesOnce(job)),
        band_(std::clamp<int64_t>((passes_once_ ? 8 * kBand : kBand) / span_.length, 1,
                                  span_.outer)) {
    size_t widest = 0;
    for (const Stage& stage : job.kernel.stages) {
      widest = std::max(widest, SizeOf(stage.program.result_dtype()));
    }
    size_t start = band_ * span_.length * widest;  // First comes room for a fold.
    for (const Stage& stage : job.kernel.stages) {
      const auto* reduce = std::get_if<Reduce>(&stage.primitive);
      const DType dtype = stage.program.result_dtype();
      const int64_t per_row = stage.program.count / span_.outer;
      const auto result_bytes = static_cast<int64_t>((reduce ? 1 : per_row) * SizeOf(dtype));
      start = DivideRoundingUp(start, kCacheLine) * kCacheLine;
      streams_ = &stage == &job.stage && reduce == nullptr && job.IsWorthStreaming() &&
                 band_ * result_bytes % kCacheLine == 0;
      Step& step = steps_.emplace_back();
      step.elements = per_row;
      step.result_bytes = result_bytes;
      step.start = start;
      step.mask = stage.mask();
      if (reduce != nullptr) {
        step.folder.emplace(stage, job.kernels);
      } else {
        step.map.emplace(stage.program, job.kernels, streams_);
      }
      start += band_ * result_bytes;
      registers_ += stage.program.register_count();
      if (!stage.program.instructions.empty() && step.mask == nullptr) computed_per_row_ += per_row;
      for (const MapInput& input : stage.program.inputs) NoteIfInOrder(input);
    }
  }

  void Run() const {
    job_.InParallel(DivideRoundingUp(span_.outer, band_), band_ * span_.length * registers_,
                    [&](int64_t first, int64_t count) {
                      std::byte* const room = Scratch(steps_.back().start);
                      absl::InlinedVector<const std::byte*, 16> results;
                      for (const Step& step : steps_) results.push_back(room + step.start);
                      for (int64_t band = first; band < first + count; ++band) {
                        RunBand(band * band_, room, results);
                      }
                    });
  }

 private:
  struct Step {
    // Of one row: the program's elements, and the bytes of the stage's results.
    int64_t elements;
    int64_t result_bytes;
    // Of its results in scratch memory.
    size_t start;
    const MapInput* mask;
    // It has one of the two.
    std::optional<Interpreter> map;
    std::optional<Folder> folder;
  };

  // An input whose rows lie one after another.
  struct InOrder {
    const std::byte* first;
    int64_t row_bytes;
    bool operator==(const InOrder&) const = default;
  };

  void NoteIfInOrder(const MapInput& input) {
    if (passes_once_ || input.source != MapInput::Source::kBuffer || !input.layout.IsContiguous())
      return;
    const auto size = static_cast<int64_t>(SizeOf(input.dtype));
    const InOrder rows{job_.buffers[input.index] + input.layout.offset * size,
                       input.layout.shape[0] / span_.outer * size};
    if (std::ranges::count(in_order_, rows) == 0) in_order_.push_back(rows);
  }

  void RunBand(int64_t row, std::byte* room, Interpreter::Buffers results) const {
    const int64_t rows = std::min(band_, span_.outer - row);
    const int64_t next_rows = std::min(band_, span_.outer - row - rows);
    std::byte* const output = job_.output + row * steps_.back().result_bytes;
    // Only the first stage and the last would touch memory, and it would idle in between.
    Lookahead lookahead(rows * computed_per_row_);
    for (const auto& [first, bytes] : in_order_) {
      lookahead.Add(first + (row + rows) * bytes, next_rows * bytes);
    }
    if (!streams_) lookahead.Add(output, rows * steps_.back().result_bytes);
    const Interpreter::Band band{results, lookahead};
    for (const Step& step : steps_) {
      if (job_.stop.stop_requested()) return;
      std::byte* const out = &step == &steps_.back() ? output : room + step.start;
      const int64_t begin = row * step.elements;
      const int64_t count = rows * step.elements;
      if (step.mask != nullptr && step.mask->source == MapInput::Source::kStage &&
          NoneIsTrue(results[step.mask->index], rows)) {
        std::memset(out, 0, rows * step.result_bytes);
      } else if (step.folder) {
        step.folder->Fold(job_.buffers, begin, rows, step.elements, 1, out, room, &band);
      } else if (step.map) {
        step.map->Run(job_.buffers, begin, count, out, &band);
      }
    }
  }

  const Job& job_;
  const Span& span_;
  bool passes_once_;
  int64_t band_;
  std::deque<Step> steps_;
  std::vector<InOrder> in_order_;
  int64_t registers_ = 0;
  int64_t computed_per_row_ = 0;
  bool streams_ = false;
};

}  // namespace

void ComputeRows(const Job& job) { Rows(job).Run(); }

}  // namespace tensord::cpu
