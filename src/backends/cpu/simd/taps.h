// The inner loop of pooling and of depthwise convolution, on pixels whose channels are contiguous.
#pragma once

#include <span>

#include "backends/cpu/simd/output.h"

namespace kiln::cpu::simd {

enum class TapCombiner : u8 { WeightedSum, Max };

/// A line of the input, and the weights of the taps that slide along it.
struct TapLine {
  const f32* input;
  const f32* weights;
};

/// Where the taps of neighbouring results fall along a line.
struct TapWindow {
  i64 taps, stride, dilation;
  i64 first;  ///< the place of the first result's first tap
  i64 size;   ///< of a line: places outside it are padding
};

/// Some neighbouring results on one line.
struct TapRun {
  TapCombiner combiner;
  std::span<const TapLine> lines;
  TapWindow window;
  i64 input_pitch, weights_pitch;  ///< from one place or tap to the next
  i64 pixels, channels;
};

void combine_taps(const TapRun& run, const Output& output);

}  // namespace kiln::cpu::simd
