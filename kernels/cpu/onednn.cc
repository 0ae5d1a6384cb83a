#include "kernels/cpu/onednn.h"

#include <cstring>
#include <map>
#include <mutex>
#include <tuple>

#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/core/mutex.h"
#include "kernels/cpu/scratch.h"

extern "C" void omp_set_num_threads(int count);

namespace tensord::cpu {
namespace {

using Description = dnnl::memory::desc;
using Order = dnnl::memory::format_tag;

// Our own threads share out the tiles. The setting is each thread's own.
void KeepOnThisThread() { omp_set_num_threads(1); }

dnnl::memory::data_type TypeOf(DType dtype) {
  using enum dnnl::memory::data_type;
  const std::map<DType, dnnl::memory::data_type> types = {{DType::kBFloat16, bf16},
                                                          {DType::kFloat32, f32},
                                                          {DType::kInt8, s8},
                                                          {DType::kUint8, u8},
                                                          {DType::kUint32, s32}};
  return types.contains(dtype) ? types.at(dtype) : undef;
}

// The product of blocks of one size, with no gaps. Only those reach oneDNN's best kernels.
class BlockProduct {
 public:
  // Sizes are padded, so there are few enough to keep them all. Throws dnnl::error.
  static const BlockProduct& For(const Factors& x) {
    static Mutex mutex;
    static auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
    static auto& known =
        *new std::map<std::tuple<DType, DType, int64_t, int64_t, int64_t>, BlockProduct>;
    static auto& formats = *new std::vector<Description>;
    const Lock lock(mutex);
    return known.try_emplace({x.a, x.b, x.m, x.k, x.n}, engine, x, formats).first->second;
  }

  BlockProduct(const dnnl::engine& engine, const Factors& x, std::vector<Description>& formats)
      : engine_(engine) {
    KeepOnThisThread();
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const Description a({x.m, x.k}, TypeOf(x.a), Order::ab);
    const Description b({x.k, x.n}, TypeOf(x.b), Order::any);
    const Description c({x.m, x.n}, TypeOf(x.sum), Order::ab);
#if DNNL_VERSION_MAJOR < 3
    product_ = {dnnl::matmul::desc(a, b, c), attributes, engine};
#else
    product_ = {engine, a, b, c, attributes};
#endif
    const Description packed = product_.weights_desc();
    for (const Order order : {Order::ab, Order::ba}) {
      packings_.emplace_back(engine, Description({x.k, x.n}, TypeOf(x.b), order), engine, packed,
                             attributes);
    }
    format_ = std::ranges::find(formats, packed) - formats.begin();
    if (format_ == std::ssize(formats)) formats.push_back(packed);
  }

  int64_t format() const { return format_; }
  int64_t packed_bytes() const { return static_cast<int64_t>(product_.weights_desc().get_size()); }

  void Pack(const Block& b, std::byte* packed) const {
    const size_t which = b.is_column_major() ? 1 : 0;
    const dnnl::reorder::primitive_desc& packing = packings_[which];
    Run(Primitives()[which], packing,
        {{DNNL_ARG_FROM, At(packing.src_desc(), b.data)},
         {DNNL_ARG_TO, At(packing.dst_desc(), packed)}});
  }

  void Multiply(const std::byte* a, const std::byte* packed, std::byte* c) const {
    Run(Primitives()[2], product_,
        {{DNNL_ARG_SRC, At(product_.src_desc(), a)},
         {DNNL_ARG_WEIGHTS, At(product_.weights_desc(), packed)},
         {DNNL_ARG_DST, At(product_.dst_desc(), c)}});
  }

 private:
  // Their code is generated when they are first used.
  const std::array<dnnl::primitive, 3>& Primitives() const {
    KeepOnThisThread();
    const Lock lock(mutex_);
    if (!primitives_[2]) {
      primitives_ = {dnnl::reorder(packings_[0]), dnnl::reorder(packings_[1]),
                     dnnl::matmul(product_)};
    }
    return primitives_;
  }

  dnnl::memory At(const Description& description, const std::byte* data) const {
    return {description, engine_, const_cast<std::byte*>(data)};
  }

  void Run(const dnnl::primitive& primitive, const dnnl::primitive_desc_base& description,
           std::unordered_map<int, dnnl::memory> arguments) const {
    const Description room = description.scratchpad_desc();
    arguments[DNNL_ARG_SCRATCHPAD] = At(room, Scratch<Use::kLibrary>(room.get_size()));
    dnnl::stream stream(engine_);
    primitive.execute(stream, arguments);
    stream.wait();
  }

  const dnnl::engine& engine_;
  dnnl::matmul::primitive_desc product_;
  // From a row-major block and from a column-major one.
  std::vector<dnnl::reorder::primitive_desc> packings_;
  int64_t format_;
  mutable Mutex mutex_;
  mutable std::array<dnnl::primitive, 3> primitives_;
};

// The instructions for bfloat16 take subnormal terms and sums for 0. Factors of at least 2^-56 have
// no bit below 2^-63, so their products and sums are never subnormal.
bool HasTinyElements(const Block& dense) {
  if (dense.dtype != DType::kBFloat16) return false;
  constexpr int16_t kLeast = (127 - 56) << 7;
  const auto* const bits = reinterpret_cast<const uint16_t*>(dense.data);
  auto least = static_cast<int16_t>(INT16_MAX);  // Less one, so that a zero becomes the largest.
  for (int64_t i = 0, count = dense.rows * dense.columns; i < count; ++i) {
    least = std::min(least, static_cast<int16_t>((bits[i] - 1) & INT16_MAX));
  }
  return least < kLeast - 1;
}

class OneDnn final : public Multiplier {
 public:
  // Sums of int8 may pass through float32 in there, which holds those of 512 terms exactly.
  OneDnn(const VectorKernels& kernels, const Factors& x)
      : kernels_(kernels),
        block_{x.a, x.b, x.sum, Evenly(x.m, 256, 32), Evenly(x.k, 512, 64), Evenly(x.n, 256, 64)},
        product_(BlockProduct::For(block_)),
        exact_(PlainMultiplier(kernels, x)) {
    tiling_ = {block_.m, block_.k, block_.n, block_.m, block_.n};
    packing_ = {(DivideRoundingUp(product_.packed_bytes(), kCacheLine) + 1) * kCacheLine,
                -1 - product_.format()};
  }

  // The first cache line says whether the block has tiny elements.
  void Pack(const Block& b, std::byte* packed) const override {
    const bool turns = b.is_column_major();
    const Block dense =
        Padded<Use::kRight>(b.AsItLies(), turns ? block_.n : block_.k, turns ? block_.k : block_.n);
    *packed = static_cast<std::byte>(HasTinyElements(dense));
    product_.Pack(turns ? dense.Transposed() : dense, packed + kCacheLine);
  }

  void Multiply(const Block& a, const Block& b, const std::byte* packed,
                const Sums& c) const override {
    if (packed == nullptr) {
      std::byte* const room = Scratch<Use::kPacked>(packing_.bytes);
      Pack(b, room);
      packed = room;
    }
    const Block left = Padded<Use::kLeft>(a, block_.m, block_.k);
    if (*packed != std::byte{0} || HasTinyElements(left)) return exact_->Multiply(a, b, nullptr, c);

    const auto size = static_cast<int64_t>(SizeOf(block_.sum));
    std::byte* const sums = Scratch<Use::kRight>(block_.m * block_.n * size);
    product_.Multiply(left.data, packed + kCacheLine, sums);
    const auto add = kernels_.loops.FoldsFor(Opcode::kAdd, block_.sum).pairs;
    for (int64_t i = 0; i < a.rows; ++i) {
      std::byte* const out = c.data + i * c.stride * size;
      if (c.adds) {
        add(out, out, sums + i * block_.n * size, b.columns);
      } else {
        std::memcpy(out, sums + i * block_.n * size, b.columns * size);
      }
    }
  }

 private:
  // Row-major, and filled up with zeros.
  template <Use kUse>
  Block Padded(Block x, int64_t rows, int64_t columns) const {
    const int64_t size = x.element_size();
    std::byte* const room = Scratch<kUse>(2 * rows * columns * size);
    if (x.along != 1) x = Converted(kernels_, x, x.dtype, room + rows * columns * size);
    if (x.rows < rows || x.columns < columns) std::memset(room, 0, rows * columns * size);
    for (int64_t i = 0; i < x.rows; ++i) {
      std::memcpy(room + i * columns * size, x.At(i, 0), x.columns * size);
    }
    return {room, x.dtype, rows, columns, columns};
  }

  const VectorKernels& kernels_;
  Factors block_;
  const BlockProduct& product_;
  MultiplierPtr exact_;
};

}  // namespace

bool HasDotProducts(const VectorKernels& kernels, const Factors& factors) {
  using enum DType;
  const auto [a, b, sum] = std::tuple(factors.a, factors.b, factors.sum);
  const bool is_bytes = (a == kInt8 || a == kUint8) && b == kInt8 && sum == kUint32;
  const bool is_halves = a == kBFloat16 && b == kBFloat16 && sum == kFloat32;
  if (!(is_bytes || is_halves) || !kernels.instruction_set.starts_with("AVX3") ||
      std::min(factors.k, factors.n) < 32) {
    return false;
  }
  // Each of its instruction sets has the bits of those that it includes.
  const auto needed = static_cast<unsigned>(is_bytes ? dnnl::cpu_isa::avx512_core_vnni
                                                     : dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

MultiplierPtr OneDnnMultiplier(const VectorKernels& kernels, const Factors& factors) try {
  return std::make_shared<OneDnn>(kernels, factors);
} catch (const dnnl::error&) {
  return nullptr;
}

}  // namespace tensord::cpu
