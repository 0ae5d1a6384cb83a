// NVIDIA's libraries, and which stages each of them takes.
#pragma once

#include <memory>

#include "kernels/cuda/library.h"

namespace tensord::cuda {

// cuBLAS, for a Matmul in dtypes and a batch that suit it.
bool SuitsBlas(const Stage& stage);
std::unique_ptr<Library> MakeBlas();

// cuSOLVER, and cuBLAS's triangular solves, for each Factor and Substitute.
size_t SolverWorkspaceBytes(const Stage& stage);
std::unique_ptr<Library> MakeSolver();

// cuFFT, for each Fourier.
size_t FftWorkspaceBytes(const Stage& stage);
std::unique_ptr<Library> MakeFft();

class Libraries {
 public:
  struct Choice {
    std::unique_ptr<Library> Libraries::*library = nullptr;
    size_t workspace_bytes = 0;
  };

  // It has no library if the stage needs a kernel of our own.
  static Choice Choose(const Stage& stage) {
    const Primitive& primitive = stage.primitive;
    if (SuitsBlas(stage)) return {&Libraries::blas_};
    if (std::holds_alternative<Factor>(primitive) ||
        std::holds_alternative<Substitute>(primitive)) {
      return {&Libraries::solver_, SolverWorkspaceBytes(stage)};
    }
    if (std::holds_alternative<Fourier>(primitive)) {
      return {&Libraries::fft_, FftWorkspaceBytes(stage)};
    }
    return {};
  }

  Library& operator[](const Choice& choice) const { return *(this->*choice.library); }

 private:
  std::unique_ptr<Library> blas_ = MakeBlas();
  std::unique_ptr<Library> solver_ = MakeSolver();
  std::unique_ptr<Library> fft_ = MakeFft();
};

}  // namespace tensord::cuda
