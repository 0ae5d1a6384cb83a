// Shapes, and their checked arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace tensord {

using Shape = std::vector<int64_t>;

inline constexpr size_t kMaxRank = 32;
// Low enough that no size in bytes, and no stride, overflows.
inline constexpr int64_t kMaxElements = int64_t{1} << 58;

// In the types that Explain takes and gives: an extent that depends on data.
inline constexpr int64_t kUnknownExtent = -1;

// Refuses negative extents, and shapes past the limits above. As in NumPy, an extent of 0 does not
// excuse the others. Code that is handed a Shape assumes that it has passed.
absl::Status CheckShape(const Shape& shape);

int64_t ElementCount(const Shape& shape);

inline int64_t DivideRoundingUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b);

// "[3, 4]", cut short past kMaxRank entries.
std::string ToString(const Shape& shape);

}  // namespace tensord
