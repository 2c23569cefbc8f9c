// The geometry of non-maximum suppression. Both the host compiler and NVRTC read this file.
#pragma once

#include "ir/scalar_math.h"

namespace kiln::math {

struct alignas(16) Box {
  f32 low[2], high[2];

  f32 area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// Whether their intersection over union is more than `limit`.
  bool overlaps(const Box& other, f32 limit) const {
    // Most pairs are apart, which is much quicker to tell than that their overlap is 0.
    const bool apart = (low[0] > other.high[0]) | (other.low[0] > high[0]) | (low[1] > other.high[1]) |
                       (other.low[1] > high[1]);
    if (apart && limit >= 0) return false;
    f32 shared = 1;
    for (int axis = 0; axis < 2; ++axis)
      shared *= max(min(high[axis], other.high[axis]) - max(low[axis], other.low[axis]), 0.f);
    return limit < shared / (area() + other.area() - shared);
  }
};

}  // namespace kiln::math
