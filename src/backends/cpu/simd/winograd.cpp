#include "backends/cpu/simd/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

// Polynomials are evaluated at 0, kA, -kA, kB, -kB and infinity. Points whose product is near 1 lose fewer
// digits than the customary 1 and 2.
constexpr f32 kA = 0.625f;
constexpr f32 kB = 1.5f;
constexpr f32 kA2 = kA * kA;
constexpr f32 kB2 = kB * kB;

HWY_INLINE Floats plus(Floats x, f32 factor, Floats y) { return hn::MulAdd(splat(factor), y, x); }

HWY_INLINE void filter_line(const Floats (&g)[3], Floats (&out)[6]) {
  const auto at = [&](f32 point, f32 other_squared) HWY_ATTR {
    const f32 square = point * point;
    return hn::Div(plus(plus(g[0], square, g[2]), point, g[1]), splat(2 * square * (square - other_squared)));
  };
  out[0] = hn::Div(g[0], splat(kA2 * kB2));
  out[1] = at(kA, kB2);
  out[2] = at(-kA, kB2);
  out[3] = at(kB, kA2);
  out[4] = at(-kB, kA2);
  out[5] = g[2];
}

HWY_INLINE void input_line(const Floats (&d)[6], Floats (&out)[6]) {
  const Floats even_a = plus(d[4], -kB2, d[2]);
  const Floats odd_a = plus(d[3], -kB2, d[1]);
  const Floats even_b = plus(d[4], -kA2, d[2]);
  const Floats odd_b = plus(d[3], -kA2, d[1]);
  out[0] = plus(plus(d[4], -(kA2 + kB2), d[2]), kA2 * kB2, d[0]);
  out[1] = plus(even_a, kA, odd_a);
  out[2] = plus(even_a, -kA, odd_a);
  out[3] = plus(even_b, kB, odd_b);
  out[4] = plus(even_b, -kB, odd_b);
  out[5] = plus(plus(d[5], -(kA2 + kB2), d[3]), kA2 * kB2, d[1]);
}

HWY_INLINE void result_line(const Floats (&m)[6], Floats (&out)[4]) {
  const Floats even_a = hn::Add(m[1], m[2]);
  const Floats odd_a = hn::Sub(m[1], m[2]);
  const Floats even_b = hn::Add(m[3], m[4]);
  const Floats odd_b = hn::Sub(m[3], m[4]);
  out[0] = hn::Add(hn::Add(m[0], even_a), even_b);
  out[1] = plus(hn::Mul(splat(kA), odd_a), kB, odd_b);
  out[2] = plus(hn::Mul(splat(kA2), even_a), kB2, even_b);
  out[3] = plus(plus(m[5], kA * kA2, odd_a), kB * kB2, odd_b);
}

/// Applies a transform of one line to the rows of a square, and then to the columns.
template <int kIn, int kOut, void kLine(const Floats (&)[kIn], Floats (&)[kOut])>
void transform_square(f32* to, Strides to_strides, const f32* from, Strides from_strides, i64 channels) {
  for_each_vector(channels, [&](i64 channel, auto lanes) HWY_ATTR {
    Floats halfway[kIn][kOut];
    Floats line[kIn];
    const f32* row = from + channel;
#pragma GCC unroll 6
    for (int r = 0; r < kIn; ++r, row += from_strides.row) {
#pragma GCC unroll 6
      for (int c = 0; c < kIn; ++c) line[c] = lanes.load(row + c * from_strides.column);
      kLine(line, halfway[r]);
    }
    f32* column = to + channel;
#pragma GCC unroll 6
    for (int c = 0; c < kOut; ++c, column += to_strides.column) {
      Floats done[kOut];
#pragma GCC unroll 6
      for (int r = 0; r < kIn; ++r) line[r] = halfway[r][c];
      kLine(line, done);
#pragma GCC unroll 6
      for (int r = 0; r < kOut; ++r) lanes.store(column + r * to_strides.row, done[r]);
    }
  });
}

}  // namespace

void transform(WinogradTransform which, f32* to, Strides to_strides, const f32* from, Strides from_strides,
               i64 channels) {
  const auto function = which == WinogradTransform::Filter  ? transform_square<3, 6, filter_line>
                        : which == WinogradTransform::Input ? transform_square<6, 6, input_line>
                                                            : transform_square<6, 4, result_line>;
  function(to, to_strides, from, from_strides, channels);
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(transform);

void transform(WinogradTransform which, f32* to, Strides to_strides, const f32* from, Strides from_strides,
               i64 channels) {
  HWY_DYNAMIC_DISPATCH(transform)(which, to, to_strides, from, from_strides, channels);
}

}  // namespace kiln::cpu::simd
#endif
