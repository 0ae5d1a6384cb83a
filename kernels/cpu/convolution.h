// The extents and operands of a Convolve, for each of the ways to compute it.
#pragma once

#include <optional>

#include "kernels/cpu/gatherer.h"
#include "kernels/cpu/launch.h"

namespace tensord::cpu {

// The counts are those of one group. The kernels are row-major.
struct Convolution {
  const Convolve& convolve;
  const MapInput& images;
  const MapInput& kernels;
  int64_t batch = images.layout.shape[0];
  int64_t groups = kernels.layout.shape[0];
  int64_t filters = kernels.layout.shape[1];
  int64_t channels = kernels.layout.shape[2];
  Triple window = LastThree(kernels.layout.shape);
  int64_t taps = CountOf(window);
  int64_t terms = channels * taps;
  // The results of one filter and image.
  int64_t plane = CountOf(convolve.extents);

  template <class T>
  const T* Image(const Launch& launch, int64_t image, int64_t group) const {
    const Layout& layout = images.layout;
    return reinterpret_cast<const T*>(launch.buffers[images.index]) +
           (layout.offset + image * layout.strides[0] + group * layout.strides[1]);
  }

  template <class T>
  const T* Weights(const Launch& launch, int64_t group, int64_t filter) const {
    return reinterpret_cast<const T*>(launch.buffers[kernels.index]) + kernels.layout.offset +
           (group * filters + filter) * terms;
  }

  template <class T>
  T* Results(const Launch& launch, int64_t image, int64_t group, int64_t filter) const {
    return reinterpret_cast<T*>(launch.output) +
           ((image * groups + group) * filters + filter) * plane;
  }
};

// Nothing unless that way suits it.
std::optional<Prepared> PrepareDirectly(const Convolution& x, const Processor& processor);

}  // namespace tensord::cpu
