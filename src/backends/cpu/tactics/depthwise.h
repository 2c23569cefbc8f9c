// For the kernels whose filters keep channels apart.
#pragma once

#include "backends/cpu/simd/taps.h"
#include "backends/cpu/tactics/epilogue.h"
#include "backends/cpu/tactics/sliding.h"

namespace kiln::cpu {

/// Writes a filter [channels, 1, taps...] as a dense row of channels for each tap.
void pack_channel_filter(f32* to, const f32* filter, const Extents& shape, const Extents& strides);

/// One filter for each channel.
bool is_depthwise(const Node& conv);
/// Whether it is in f32, with a window that may be summed tap by tap. A reduction is more accurate on large
/// ones.
bool is_small_pool(const Node& pool);
/// Of a convolution or a pool.
simd::TapCombiner tap_combiner_of(const Node& node);

}  // namespace kiln::cpu
