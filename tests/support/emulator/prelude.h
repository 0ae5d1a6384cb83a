// What NVRTC gives a kernel without any include, for the host's compiler.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __CUDACC_RTC__
#define __global__
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static

#define EMULATOR_UNARY(name) \
  double name(double);       \
  float name##f(float);
#define EMULATOR_BINARY(name)  \
  double name(double, double); \
  float name##f(float, float);

extern "C" {
void* memcpy(void*, const void*, __SIZE_TYPE__);
double fma(double, double, double);
float fmaf(float, float, float);
// clang-format off
EMULATOR_UNARY(sin) EMULATOR_UNARY(cos) EMULATOR_UNARY(tan) EMULATOR_UNARY(asin)
EMULATOR_UNARY(acos) EMULATOR_UNARY(atan) EMULATOR_UNARY(sinh) EMULATOR_UNARY(cosh)
EMULATOR_UNARY(tanh) EMULATOR_UNARY(asinh) EMULATOR_UNARY(acosh) EMULATOR_UNARY(atanh)
EMULATOR_UNARY(exp) EMULATOR_UNARY(expm1) EMULATOR_UNARY(log) EMULATOR_UNARY(log1p)
EMULATOR_UNARY(log2) EMULATOR_UNARY(log10) EMULATOR_UNARY(erf) EMULATOR_UNARY(erfc)
EMULATOR_UNARY(sqrt) EMULATOR_UNARY(fabs) EMULATOR_UNARY(floor) EMULATOR_UNARY(ceil)
EMULATOR_UNARY(trunc) EMULATOR_UNARY(rint) EMULATOR_BINARY(copysign) EMULATOR_BINARY(fmod)
EMULATOR_BINARY(hypot) EMULATOR_BINARY(atan2) EMULATOR_BINARY(pow) EMULATOR_UNARY(cbrt)
EMULATOR_UNARY(exp2) EMULATOR_UNARY(logb) EMULATOR_UNARY(lgamma) EMULATOR_UNARY(tgamma)
EMULATOR_UNARY(round) EMULATOR_BINARY(fdim) EMULATOR_BINARY(remainder)

// Boost.Context's switch between stacks, which has C++ names in its current releases.
struct Transfer { void* context; void* data; };
// clang-format on
using Jump = Transfer(void* to, void* data);
using MakeContext = void*(void* top, __SIZE_TYPE__ size, void (*start)(Transfer));
[[gnu::weak]] Jump c_jump asm("jump_fcontext");
[[gnu::weak]] Jump cpp_jump asm("_ZN5boost7context6detail13jump_fcontextEPvS2_");
[[gnu::weak]] MakeContext c_make asm("make_fcontext");
[[gnu::weak]] MakeContext cpp_make asm(
    "_ZN5boost7context6detail13make_fcontextEPvmPFvNS1_10transfer_tEE");
}
#define jump_fcontext (c_jump != nullptr ? c_jump : cpp_jump)
#define make_fcontext (c_make != nullptr ? c_make : cpp_make)

// CUDA's own may miss a result that is a float. Here they always do, for those of few digits.
template <class T>
T Missed(T result) {
  const T split = result * T(sizeof(T) == 4 ? 0x1p8 + 1 : 0x1p27 + 1);
  const bool is_short = split - (split - result) == result;
  return is_short ? result * T(sizeof(T) == 4 ? 1 - 0x1p-24 : 1 - 0x1p-53) : result;
}
#define pow(...) Missed(pow(__VA_ARGS__))
#define powf(...) Missed(powf(__VA_ARGS__))
#define hypot(...) Missed(hypot(__VA_ARGS__))
#define hypotf(...) Missed(hypotf(__VA_ARGS__))
#define log2(...) Missed(log2(__VA_ARGS__))
#define log2f(...) Missed(log2f(__VA_ARGS__))
#define log10(...) Missed(log10(__VA_ARGS__))
#define log10f(...) Missed(log10f(__VA_ARGS__))

static struct { unsigned x; } blockIdx, threadIdx;

inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned>(static_cast<unsigned long long>(a) * b >> 32);
}

// Threads take turns, and change only at barriers.
template <class T>
void atomicMax(T* at, T value) {
  if (value > *at) *at = value;
}
template <class T>
void atomicMin(T* at, T value) {
  if (value < *at) *at = value;
}
template <class T>
T atomicAdd(T* at, T value) {
  const T before = *at;
  *at += value;
  return before;
}

// Where a thread that has a stack of its own goes to wait.
static void* scheduler;

static void __syncthreads() {
  if (scheduler == nullptr) __builtin_trap();  // The block's first thread passed no barrier.
  scheduler = jump_fcontext(scheduler, &scheduler).context;
}

// A warp's barriers hold up its whole block, so all of the block's threads must pass them.
inline void __syncwarp() { __syncthreads(); }

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  static unsigned votes[1024 / 32];
  if (mask != ~0U) __builtin_trap();
  unsigned& of_warp = votes[threadIdx.x / 32];
  of_warp = (of_warp & ~(1U << threadIdx.x % 32)) | static_cast<unsigned>(vote) << threadIdx.x % 32;
  __syncwarp();
  const unsigned result = of_warp;
  __syncwarp();
  return result;
}

inline int __popc(unsigned bits) {
  int count = 0;
  for (; bits != 0; bits &= bits - 1) ++count;
  return count;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace emulator {

// Ends in 0.
template <class... Parameters>
const unsigned* SizesOf(void (* /*kernel*/)(Parameters...)) {
  static constexpr unsigned kSizes[] = {sizeof(Parameters)..., 0};
  return kSizes;
}

// Threads take turns from barrier to barrier. In reverse too, which shows up a missing one.
template <class Body>
void RunBlock(unsigned threads, bool reverse, Body body) {
  constexpr unsigned kStackBytes = 64 << 10;
  static char stacks[1024][kStackBytes];
  void* contexts[1024];
  const auto start = [](Transfer from) {
    scheduler = from.context;
    (*static_cast<Body*>(from.data))();
    jump_fcontext(scheduler, nullptr);
  };
  for (bool first = true, waiting = true; waiting; first = false) {
    for (unsigned thread = 0; thread < threads; ++thread) {
      threadIdx.x = reverse ? threads - 1 - thread : thread;
      if (first && !waiting) {
        body();
        continue;
      }
      if (first) contexts[thread] = make_fcontext(stacks[thread] + kStackBytes, kStackBytes, start);
      const Transfer back = jump_fcontext(contexts[thread], &body);
      scheduler = nullptr;
      contexts[thread] = back.context;
      if (thread > 0 && waiting != (back.data != nullptr))
        __builtin_trap();  // A barrier that only some reach.
      waiting = back.data != nullptr;
    }
  }
}

template <class... Parameters>
void Run(void (*kernel)(Parameters...), void** arguments, unsigned blocks, unsigned threads,
         bool reverse) {
  const auto run = [&](const Parameters&... values) {
    for (unsigned block = 0; block < blocks; ++block) {
      blockIdx.x = reverse ? blocks - 1 - block : block;
      RunBlock(threads, reverse, [&] { kernel(values...); });
    }
  };
  // Braces make the arguments be taken in order.
  struct InOrder {
    InOrder(decltype(run) body, const Parameters&... values) { body(values...); }
  };
  InOrder{run, *static_cast<const Parameters*>(*arguments++)...};
}

}  // namespace emulator

// Follows the kernel, and gives the emulated driver its two entry points.
#define EMULATOR_EXPORT(kernel)                                                                  \
  extern "C" const unsigned* kernel##_sizes() { return emulator::SizesOf(kernel); }              \
  extern "C" void kernel##_run(void** arguments, unsigned blocks, unsigned threads, bool back) { \
    emulator::Run(kernel, arguments, blocks, threads, back);                                     \
  }
