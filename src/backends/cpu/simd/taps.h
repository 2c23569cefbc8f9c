// The inner loop of pooling and of depthwise convolution, on pixels whose channels are contiguous.
#pragma once

#include <span>

#include "base/elements.h"

namespace kiln::cpu::simd {

enum class TapCombiner : u8 { WeightedSum, Max };

/// Where a tap's channels are, in the input for the first pixel and in the weights.
struct Tap {
  i64 input, weights;
};

struct TapRun {
  TapCombiner combiner;
  std::span<const Tap> taps;
  const f32* input;
  i64 input_step;  ///< from one result's taps to the next one's
  const f32* weights;
  f32* result;  ///< dense
  i64 pixels, channels;
};

void combine_taps(const TapRun& run);

}  // namespace kiln::cpu::simd
