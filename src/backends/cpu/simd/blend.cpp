#include "backends/cpu/simd/blend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/blend.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/output-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

template <int kTaps>
void blend_taps(const Blend blend, i64 rows, i64 columns, const Output output) {
  for (i64 row = 0; row < rows; ++row) {
    const Blend part = blend.from(row);
    const f32* sources[kTaps];
    Floats weights[kTaps];
#pragma GCC unroll 4
    for (int tap = 0; tap < kTaps; ++tap) {
      sources[tap] = part.data + part.offsets[tap];
      weights[tap] = splat(part.weights[tap]);
    }
    for_each_vector(columns, [&](i64 column, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
      Floats sum[1][1] = {{hn::Mul(lanes.load(sources[0] + column), weights[0])}};
#pragma GCC unroll 4
      for (int tap = 1; tap < kTaps; ++tap)
        sum[0][0] = hn::MulAdd(lanes.load(sources[tap] + column), weights[tap], sum[0][0]);
      write_sums(sum, output, row, column, 1, lanes);
    });
  }
}

}  // namespace

void blend_rows(const Blend& blend, i64 rows, i64 columns, const Output& output) {
  (blend.taps == 2 ? blend_taps<2> : blend_taps<4>)(blend, rows, columns, output);
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(blend_rows);

void blend_rows(const Blend& blend, i64 rows, i64 columns, const Output& output) {
  HWY_DYNAMIC_DISPATCH(blend_rows)(blend, rows, columns, output);
}

}  // namespace kiln::cpu::simd
#endif
