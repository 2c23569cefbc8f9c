#if defined(KILN_CPU_OUTPUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_CPU_OUTPUT_INL_H
#undef KILN_CPU_OUTPUT_INL_H
#else
#define KILN_CPU_OUTPUT_INL_H
#endif

#include "backends/cpu/simd/output.h"
#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {

/// Writes the first `rows` of a block of sums at [row, column] of the output. `last` reaches the last vector
/// of each row.
template <int kRows, int kVectors, class Lanes>
HWY_INLINE void write_sums(Floats (&sums)[kRows][kVectors], const Output& output, i64 row, i64 column,
                           i64 rows, Lanes last) {
  const auto for_each_sum = [&](const auto& visit) HWY_ATTR KILN_ALWAYS_INLINE {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v + 1 < kVectors; ++v) visit(sums[r][v], r, column + v * kLanes, Whole());
      visit(sums[r][kVectors - 1], r, column + (kVectors - 1) * kLanes, last);
    }
  };
  if (const f32* bias = output.bias) {
    for_each_sum([&](Floats& sum, int, i64 c, auto lanes)
                     HWY_ATTR KILN_ALWAYS_INLINE { sum = hn::Add(sum, lanes.load(bias + c)); });
  }
  if (output.addend) {
    const i64 pitch = output.addend_pitch;
    const f32* addend = output.addend + row * pitch;
    for_each_sum([&](Floats& sum, int r, i64 c, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
      if (r < rows) sum = hn::Add(sum, lanes.load(addend + r * pitch + c));
    });
  }
  if (const f32* slopes = output.slopes) {
    for_each_sum([&](Floats& sum, int, i64 c, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
      sum = hn::MaskedMulOr(sum, hn::Lt(sum, splat(0)), sum, lanes.load(slopes + c));
    });
  }
  if (output.low != -kInfinity) {
    const Floats low = splat(output.low);
    for_each_sum([&](Floats& sum, int, i64, auto) HWY_ATTR KILN_ALWAYS_INLINE { sum = at_least(sum, low); });
  }
  if (output.high != kInfinity) {
    const Floats high = splat(output.high);
    for_each_sum([&](Floats& sum, int, i64, auto) HWY_ATTR KILN_ALWAYS_INLINE { sum = at_most(sum, high); });
  }
  const i64 pitch = output.pitch;
  f32* data = output.data + row * pitch;
  for_each_sum([&](Floats& sum, int r, i64 c, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
    if (r < rows) lanes.store(data + r * pitch + c, sum);
  });
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
