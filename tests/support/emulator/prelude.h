// What NVRTC gives a kernel without any include, for the host's compiler.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __CUDACC_RTC__
#define __global__
#define __noinline__
#define __launch_bounds__(threads)

extern "C" {
void* memcpy(void*, const void*, __SIZE_TYPE__);
double sin(double), cos(double), exp(double), sinh(double), cosh(double), tanh(double);
double fabs(double), copysign(double, double);
float sinf(float), cosf(float), expf(float), tanhf(float);
}

static struct { unsigned x; } blockIdx, threadIdx;

inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned>(static_cast<unsigned long long>(a) * b >> 32);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace emulator {

// Ends in 0.
template <class... Parameters>
const unsigned* SizesOf(void (* /*kernel*/)(Parameters...)) {
  static constexpr unsigned kSizes[] = {sizeof(Parameters)..., 0};
  return kSizes;
}

// Threads run one after another. In reverse too, which shows up any that depend on each other.
template <class... Parameters>
void Run(void (*kernel)(Parameters...), void** arguments, unsigned blocks, unsigned threads,
         bool reverse) {
  const auto run = [&](const Parameters&... values) {
    for (unsigned block = 0; block < blocks; ++block) {
      blockIdx.x = reverse ? blocks - 1 - block : block;
      for (unsigned thread = 0; thread < threads; ++thread) {
        threadIdx.x = reverse ? threads - 1 - thread : thread;
        kernel(values...);
      }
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
