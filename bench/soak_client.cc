// One client of the soak: random work until it is killed, with every element of every reply
// checked.
//
//   bench_soak_client ADDRESS SEED [ROLE]
//
// The role is `mixed` by default, `modest` for one that stays within a tenant's share, or `greedy`.
// Prints a line per job, of its kind, its bytes, its outcome and its seconds. Exits 1 at a wrong
// result, or at an error that a busy server has no reason to give.
#include <chrono>
#include <cstdio>
#include <random>
#include <thread>

#include <fmt/format.h>

#include "kernels/core/errors.h"
#include "tensord/client.h"

namespace tensord {
namespace {

using namespace std::chrono_literals;

// Its elements are a line, so any result can be checked without a second copy. They wrap around.
struct Ramp {
  size_t count;
  uint32_t start;
  uint32_t step;

  Tensor ToTensor() const {
    const BufferPtr buffer = Buffer::OnHeap(4 * count);
    auto* elements = reinterpret_cast<uint32_t*>(buffer->data());
    for (uint32_t i = 0; i < count; ++i) elements[i] = start + i * step;
    return {{DType::kUint32, {static_cast<int64_t>(count)}}, buffer};
  }

  Ramp Times(uint32_t factor) const { return {count, start * factor, step * factor}; }
  Ramp Plus(uint32_t term) const { return {count, start + term, step}; }

  absl::Status Check(const Tensor& tensor, size_t repetitions = 1) const {
    const std::span<const uint32_t> elements = tensor.values<uint32_t>();
    uint32_t wrong = elements.size() != count * repetitions;
    for (size_t at = 0; wrong == 0 && at < elements.size(); at += count) {
      for (uint32_t i = 0; i < count; ++i) wrong |= elements[at + i] ^ (start + i * step);
    }
    return wrong == 0 ? absl::OkStatus() : absl::DataLossError("WRONG RESULT");
  }
};

// `length` uses of an op, each on the last one's result and then on `other_inputs`.
v1::Graph Chain(std::string_view op, std::string_view other_inputs, int length) {
  std::string text = fmt::format("inputs: 'v0' outputs: 'v{}'", length);
  for (int i = 0; i < length; ++i) {
    text += fmt::format(" nodes {{ op: '{}' inputs {{ name: 'v{}' }} {} outputs: 'v{}' }}", op, i,
                        other_inputs, i + 1);
  }
  return ParseGraph(text).value();
}

v1::Graph Increments(int length) {
  return Chain("add", "inputs { scalar { int_value: 1 } }", length);
}

class Soaker {
 public:
  Soaker(const std::string& address, uint64_t seed)
      : client_(Client(address).WithRetries(0)), random_(seed) {}

  absl::Status Run(std::string_view role) {
    const bool is_modest = role == "modest";
    std::vector<Job> jobs = {{"op", &Soaker::Op},
                             {"graph", &Soaker::Graph},
                             {"tile", &Soaker::Tile},
                             {"resident", &Soaker::Resident},
                             {"pipeline", &Soaker::Pipelined}};
    if (!is_modest) jobs.emplace_back("hurried", &Soaker::Hurried);
    if (role == "greedy") {
      jobs = {{"hoard", &Soaker::Hoard}, {"endless", &Soaker::Endless}, {"slow", &Soaker::Slow}};
    }
    ASSIGN_OR_RETURN(session_, client_.OpenSession({.lease = 20s}));
    while (true) {
      const Job& job = jobs[Below(jobs.size())];
      // From 4 bytes to 16 or 64 MiB, with each doubling as likely as any other.
      const size_t low = size_t{1} << Below(is_modest ? 22 : 24);
      RETURN_IF_ERROR(Report(job, {low + Below(low + 1), Below(1U << 31), Below(1U << 31)}));
      if (is_modest) std::this_thread::sleep_for(20ms);
    }
  }

 private:
  using Job = std::pair<const char*, absl::Status (Soaker::*)(const Ramp&)>;

  absl::Status Report(const Job& job, const Ramp& ramp) {
    const auto& [kind, run] = job;
    const auto start = std::chrono::steady_clock::now();
    const absl::Status status = (this->*run)(ramp);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    const bool busy =
        ReasonOf(status) == Reason::kOverloaded || ReasonOf(status) == Reason::kOutOfMemory;
    const bool has_a_deadline =
        run == &Soaker::Hurried || run == &Soaker::Endless || run == &Soaker::Slow;
    const bool cut_short =
        has_a_deadline && (absl::IsDeadlineExceeded(status) || absl::IsCancelled(status));
    if (!status.ok() && !busy && !cut_short) return InContext(kind, status);
    fmt::print("{} {} {} {}\n", kind, 4 * ramp.count,
               busy        ? "refused"
               : cut_short ? "cancelled"
                           : "right",
               time.count());
    std::fflush(stdout);
    if (busy) std::this_thread::sleep_for(1ms * Below(200));
    return absl::OkStatus();
  }

  uint32_t Below(size_t bound) { return random_() % bound; }

  absl::Status Op(const Ramp& x) {
    const uint32_t factor = Below(1000);
    ASSIGN_OR_RETURN(const Result result, client_.Execute("multiply", {x.ToTensor(), factor}));
    return x.Times(factor).Check(result.outputs.at(0));
  }

  absl::Status Graph(const Ramp& x) {
    const uint32_t length = 1 + Below(100);
    ASSIGN_OR_RETURN(const Result result, client_.Run(Increments(length), {x.ToTensor()}));
    return x.Plus(length).Check(result.outputs.at(0));
  }

  // A small request that needs much memory.
  absl::Status Tile(const Ramp& whole) {
    const Ramp part{std::min<size_t>(whole.count, 1000), whole.start, whole.step};
    const auto repetitions = static_cast<int64_t>(whole.count / part.count);
    ASSIGN_OR_RETURN(const Result result,
                     client_.Execute("tile", {part.ToTensor()}, {{"repetitions", repetitions}}));
    return part.Check(result.outputs.at(0), repetitions);
  }

  absl::Status Resident(const Ramp& x) {
    ASSIGN_OR_RETURN(const RemoteTensor stored, session_->Upload(x.ToTensor()));
    ASSIGN_OR_RETURN(const Result result,
                     session_->Execute("multiply", {stored, 3}, {}, {.store_as = {kTemporary}}));
    ASSIGN_OR_RETURN(const Tensor tripled, session_->Download(result.stored.at(0)));
    return x.Times(3).Check(tripled);
  }

  absl::Status Pipelined(const Ramp& x) {
    constexpr uint32_t kSteps = 8;
    const RemoteTensor sum{"sum"};
    Pipeline pipeline = session_->OpenPipeline();
    std::vector<Pipeline::Reply> replies;
    replies.push_back(pipeline.Execute("identity", {x.ToTensor()}, {}, {.store_as = {"sum"}}));
    for (uint32_t step = 1; step <= kSteps; ++step) {
      const char* name = step < kSteps ? "sum" : "";
      replies.push_back(pipeline.Execute(
          "add", {sum, 1}, {}, {.store_as = {name}, .release = {"sum"}, .needs_previous = true}));
    }
    absl::StatusOr<Result> last;
    for (Pipeline::Reply& reply : replies) RETURN_IF_ERROR((last = reply.get()).status());
    return x.Plus(kSteps).Check(last->outputs.at(0));
  }

  // With a deadline that may come at any stage.
  absl::Status Hurried(const Ramp& x) {
    const CallOptions options{.timeout = 1ms * (1 + Below(size_t{1} << Below(11)))};
    if (Below(2) == 0) {
      ASSIGN_OR_RETURN(const RemoteTensor stored,
                       session_->Upload(x.ToTensor(), kTemporary, options));
      ASSIGN_OR_RETURN(const Tensor back, session_->Download(stored, options));
      return x.Check(back);
    }
    ASSIGN_OR_RETURN(const Result result, client_.Run(Increments(500), {x.ToTensor()}, options));
    return x.Plus(500).Check(result.outputs.at(0));
  }

  // Stores all that the server lets it, and keeps that for a while.
  absl::Status Hoard(const Ramp& /*unused*/) {
    std::vector<Result> hoard;
    while (true) {
      absl::StatusOr<Result> next = session_->Execute(
          "tile", {1}, {{"repetitions", int64_t{1} << 17}}, {.store_as = {kTemporary}});
      if (!next.ok()) {
        std::this_thread::sleep_for(1ms * Below(3000));
        return next.status();
      }
      hoard.push_back(*std::move(next));
    }
  }

  // Holds a worker and much memory until its deadline.
  absl::Status Endless(const Ramp& /*unused*/) {
    const Attributes size = {{"repetitions", int64_t{1} << (20 + Below(7))}};
    ASSIGN_OR_RETURN(const Result x,
                     session_->Execute("tile", {0.5}, size, {.store_as = {kTemporary}}));
    static const v1::Graph kCosines = Chain("cos", "", 10'000);
    return session_->Run(kCosines, {x.stored.at(0)}, {.timeout = 5s, .store_as = {kTemporary}})
        .status();
  }

  // Reserves up to 512 MiB for an upload, and sends a chunk each second until its deadline.
  absl::Status Slow(const Ramp& /*unused*/) {
    const size_t bytes = size_t{32} << (20 + Below(5));
    const Tensor untouched({DType::kUint8, {static_cast<int64_t>(bytes)}}, Buffer::OnHeap(bytes));
    const auto dawdle = [](size_t, size_t) { std::this_thread::sleep_for(1s); };
    return session_->Upload(untouched, kTemporary, {.timeout = 5s, .progress = dawdle}).status();
  }

  Client client_;
  std::optional<Session> session_;
  std::mt19937_64 random_;
};

}  // namespace
}  // namespace tensord

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) throw std::invalid_argument("expected ADDRESS SEED [ROLE]");
  const absl::Status status =
      tensord::Soaker(argv[1], std::stoull(argv[2])).Run(argc == 4 ? argv[3] : "mixed");
  throw std::runtime_error(status.ToString());
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_soak_client: %s\n", error.what());
  return 1;
}
