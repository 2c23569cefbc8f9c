#include "backends/cpu/simd/row_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/row_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/output-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kTogether = 4;

template <int kVectors, class Lanes>
HWY_INLINE void add_up_rows(const f32* left, const f32* right, i64 pitch, i64 depth, const Output& output,
                            i64 row, i64 column, Lanes lanes) {
  Floats sums[1][kVectors];
#pragma GCC unroll 4
  for (Floats& sum : sums[0]) sum = splat(0);
  for (i64 k = 0; k < depth; ++k, right += pitch) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[0][v] = hn::MulAdd(splat(left[k]), lanes.load(right + column + v * kLanes), sums[0][v]);
    }
  }
  write_sums(sums, output, row, column, 1, lanes);
}

template <int kColumns>
HWY_INLINE void dot_columns(f32* dots, const f32* left, const f32* right, i64 pitch, i64 depth) {
  Floats sums[kColumns];
#pragma GCC unroll 4
  for (Floats& sum : sums) sum = splat(0);
  for_each_vector(depth, [&](i64 k, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
#pragma GCC unroll 4
    for (int c = 0; c < kColumns; ++c)
      sums[c] = hn::MulAdd(lanes.load(left + k), lanes.load(right + c * pitch + k), sums[c]);
  });
#pragma GCC unroll 4
  for (int c = 0; c < kColumns; ++c) dots[c] = hn::ReduceSum(kFloats, sums[c]);
}

}  // namespace

void multiply_unpacked(const f32* left, i64 left_pitch, const f32* right, Strides right_strides, i64 rows,
                       i64 depth, i64 columns, const Output& output) {
  constexpr i64 kStrip = kTogether * kLanes;
  for (i64 first = 0; first < columns; first += kStrip) {
    const i64 count = HWY_MIN(kStrip, columns - first);
    for (i64 row = 0; row < rows; ++row) {
      const f32* factors = left + row * left_pitch;
      if (right_strides.column == 1 && count == kStrip) {
        add_up_rows<kTogether>(factors, right, right_strides.row, depth, output, row, first, Whole());
      } else if (right_strides.column == 1) {
        for_each_vector(count, [&](i64 i, auto lanes) HWY_ATTR {
          add_up_rows<1>(factors, right, right_strides.row, depth, output, row, first + i, lanes);
        });
      } else {
        const i64 pitch = right_strides.column;
        f32 dots[kStrip];
        i64 c = 0;
        for (; c + kTogether <= count; c += kTogether) {
          dot_columns<kTogether>(dots + c, factors, right + (first + c) * pitch, pitch, depth);
        }
        for (; c < count; ++c) dot_columns<1>(dots + c, factors, right + (first + c) * pitch, pitch, depth);
        for_each_vector(count, [&](i64 i, auto lanes) HWY_ATTR {
          Floats sums[1][1] = {{lanes.load(dots + i)}};
          write_sums(sums, output, row, first + i, 1, lanes);
        });
      }
    }
  }
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(multiply_unpacked);

void multiply_unpacked(const f32* left, i64 left_pitch, const f32* right, Strides right_strides, i64 rows,
                       i64 depth, i64 columns, const Output& output) {
  HWY_DYNAMIC_DISPATCH(multiply_unpacked)(left, left_pitch, right, right_strides, rows, depth, columns,
                                          output);
}

}  // namespace kiln::cpu::simd
#endif
