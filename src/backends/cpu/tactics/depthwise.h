// Sliding a filter that keeps channels apart, for the kernels that do so.
#pragma once

#include "backends/cpu/simd/taps.h"
#include "backends/cpu/tactics/epilogue.h"
#include "backends/cpu/tactics/sliding.h"

namespace kiln::cpu {

struct ChannelFilter {
  simd::TapCombiner combiner;
  const f32* weights;  ///< a row of channels for each tap
  i64 weights_pitch;
};

/// Writes a filter [channels, 1, taps...] as such rows, dense.
void pack_channel_filter(f32* to, const f32* filter, const Extents& shape, const Extents& strides);

double sliding_cycles(const Sliding& sliding);

/// Computes some pixels on this thread. `line_at` gives the input line that Sliding::source_line() names;
/// those of one line of results must stay valid together.
void slide(const Sliding& sliding, const ChannelFilter& filter, Range pixels, TileWriter& writer,
           const std::function<const f32*(i64 offset)>& line_at);

/// One filter for each channel.
bool is_depthwise(const Node& conv);

}  // namespace kiln::cpu
