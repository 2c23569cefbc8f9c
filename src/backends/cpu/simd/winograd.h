// The transforms of Winograd's F(4x4, 3x3), which gets 16 results from 36 products and not 144. Each maps a
// square of positions to another, for every one of `channels` contiguous channels.
#pragma once

#include <span>

#include "backends/cpu/simd/copy.h"
#include "backends/cpu/simd/output.h"

namespace kiln::cpu::simd {

inline constexpr i64 kWinogradResults = 4;  ///< along a side
inline constexpr i64 kWinogradInputs = 6;
inline constexpr i64 kWinogradPoints = kWinogradInputs * kWinogradInputs;

/// 3x3 to 6x6.
void transform_filter(f32* to, Strides to_strides, const f32* from, Strides from_strides, i64 channels);
/// 6x6 to 6x6. It may be done in place.
void transform_input(f32* to, Strides to_strides, const f32* from, Strides from_strides, i64 channels);
/// 6x6 to 4x4. Each of up to four `lines` gets `pixels` results, from its row `first` on.
void transform_result(std::span<const Output> lines, i64 first, i64 pixels, const f32* from,
                      Strides from_strides, i64 channels);

}  // namespace kiln::cpu::simd
