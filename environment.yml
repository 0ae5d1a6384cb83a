# Builds and tests tensord against current libraries, with no root: TENSORD_CONDA=1 ./dev test
name: tensord
channels:
  - conda-forge
  - nodefaults
dependencies:
  # To build
  - binutils
  - ccache
  - cmake
  - cxx-compiler
  - ninja
  - pkg-config
  # So that the programs run on any Linux with glibc 2.28.
  - sysroot_linux-64 =2.28
  # Only the headers and, for the tests, NVRTC.
  - cuda-version =13
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvcc-impl
  - cuda-nvrtc-dev
  - libcublas-dev
  - libcufft-dev
  - libcusolver-dev
  # Libraries
  - cli11
  - fmt
  - libboost-devel
  - libgrpc >=1.83
  - libhwy
  - libprotobuf
  - libzip
  - nlohmann_json
  - onednn =*=omp*
  - openblas =*=*pthreads*
  - openssl
  - prometheus-cpp
  - sleef
  - spdlog
  - tbb-devel
  - xxhash
  - zlib
  # To test
  - curl
  - docker-compose
  - git
  - gmock
  - grpcurl
  - gtest
  - kubernetes-helm
  - python =3.13
