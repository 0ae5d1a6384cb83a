// A processor with dot-product instructions reaches oneDNN through every test of matmul. This
// reaches it on any other, with integers that are too small to saturate there.
#include "kernels/cpu/onednn.h"

#include <random>
#include <vector>

#include <gtest/gtest.h>

#include "tests/support/common.h"

namespace tensord::cpu {
namespace {

template <class T>
Block BlockOf(const std::vector<T>& elements, int64_t rows, int64_t columns, bool turned) {
  const auto* const data = reinterpret_cast<const std::byte*>(elements.data());
  return turned ? Block{data, DTypeOf<T>(), rows, columns, 1, rows}
                : Block{data, DTypeOf<T>(), rows, columns, columns};
}

template <class T, class Sum>
void ExpectRightProducts(DType sum, int64_t m, int64_t k, int64_t n, bool turned) {
  std::mt19937 random(m);
  std::vector<T> left(m * k);
  std::vector<T> right(k * n);
  for (std::vector<T>* elements : {&left, &right}) {
    for (T& x : *elements) x = static_cast<T>(static_cast<int>(random() % 61) - 30);
  }
  const Block a = BlockOf(left, m, k, turned);
  const Block b = BlockOf(right, k, n, turned);
  const VectorKernels kernels = testing::Must(KernelsFor(""));
  const MultiplierPtr multiplier = OneDnnMultiplier(kernels, {a.dtype, b.dtype, sum, m, k, n});
  ASSERT_NE(multiplier, nullptr);

  // Once as it comes, and once more from a packed copy. The last column is left alone.
  std::vector<Sum> got(m * (n + 1), 7);
  auto* const sums = reinterpret_cast<std::byte*>(got.data());
  std::byte* const packed = Scratch(multiplier->packing().bytes);
  multiplier->Pack(b, packed);
  multiplier->Multiply(a, b, nullptr, {sums, n + 1, false});
  multiplier->Multiply(a, b, packed, {sums, n + 1, true});

  std::vector<Sum> want(got.size(), 7);
  for (int64_t i = 0; i < m * n; ++i) {
    Sum total = 0;
    for (int64_t p = 0; p < k; ++p) {
      total += left[i / n * a.down + p * a.along] * right[p * b.down + i % n * b.along];
    }
    want[i / n * (n + 1) + i % n] = 2 * total;
  }
  EXPECT_EQ(got, want) << m << " x " << k << " x " << n;
}

TEST(OneDnn, MultipliesWholeAndPaddedBlocks) {
  for (const auto [m, k, n] : {std::array{2, 33, 35}, {64, 128, 64}, {101, 511, 200}}) {
    for (const bool turned : {false, true}) {
      ExpectRightProducts<int8_t, int32_t>(DType::kUint32, m, k, n, turned);
      ExpectRightProducts<float, float>(DType::kFloat32, m, k, n, turned);
    }
  }
}

TEST(OneDnn, IsNotUsedWhereItWouldSaturate) {
  for (const std::string& name : InstructionSets()) {
    const Factors bytes{DType::kInt8, DType::kInt8, DType::kUint32, 512, 512, 512};
    const bool has_them = name.starts_with("AVX3") && __builtin_cpu_supports("avx512vnni");
    EXPECT_EQ(HasDotProducts(testing::Must(KernelsFor(name)), bytes), has_them) << name;
  }
}

}  // namespace
}  // namespace tensord::cpu
