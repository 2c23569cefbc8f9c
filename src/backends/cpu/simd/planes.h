// The inner loop of filters and pools on planes, with neighbouring pixels in the lanes of a vector.
#pragma once

#include "backends/cpu/simd/taps.h"

namespace kiln::cpu::simd {

inline constexpr i64 kMostPlaneFilters = 4;
inline constexpr i64 kMostPlaneStride = 2;

/// Some neighbouring results on one line, of each filter. The places of an input line are contiguous.
struct PlaneRun {
  TapCombiner combiner;
  std::span<const TapLine> lines;
  TapWindow window;
  i64 tap_pitch, filter_pitch;  ///< of the weights
  i64 pixels, filters;
};

/// Writes a dense row of results for each filter.
void slide_over_planes(const PlaneRun& run, f32* results);

}  // namespace kiln::cpu::simd
