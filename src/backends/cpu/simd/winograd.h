// The transforms of Winograd's F(4x4, 3x3), which gets 16 results from 36 products and not 144. Each maps a
// square of positions to another, for every one of `channels` contiguous channels.
#pragma once

#include "backends/cpu/simd/copy.h"

namespace kiln::cpu::simd {

inline constexpr i64 kWinogradResults = 4;  ///< along a side
inline constexpr i64 kWinogradInputs = 6;
inline constexpr i64 kWinogradPoints = kWinogradInputs * kWinogradInputs;

enum class WinogradTransform : u8 {
  Filter,  ///< 3x3 to 6x6
  Input,   ///< 6x6 to 6x6
  Result,  ///< 6x6 to 4x4
};

void transform(WinogradTransform which, f32* to, Strides to_strides, const f32* from, Strides from_strides,
               i64 channels);

}  // namespace kiln::cpu::simd
