#include "backends/cpu/simd/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/output-inl.h"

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
    return hn::Mul(plus(plus(g[0], square, g[2]), point, g[1]),
                   splat(1 / (2 * square * (square - other_squared))));
  };
  out[0] = hn::Mul(g[0], splat(1 / (kA2 * kB2)));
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

/// Applies a transform of one line to the columns of a square, and then to the rows, which go to
/// write(row, values, channel, lanes).
template <int kIn, int kOut, void kLine(const Floats (&)[kIn], Floats (&)[kOut]), class Write>
HWY_INLINE void transform_square(const f32* from, Strides strides, i64 channels, const Write& write) {
  for_each_vector(channels, [&](i64 channel, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
    Floats halfway[kIn][kOut];
    Floats line[kIn];
    const f32* column = from + channel;
#pragma GCC unroll 6
    for (int c = 0; c < kIn; ++c, column += strides.column) {
#pragma GCC unroll 6
      for (int r = 0; r < kIn; ++r) line[r] = lanes.load(column + r * strides.row);
      kLine(line, halfway[c]);
    }
#pragma GCC unroll 6
    for (int r = 0; r < kOut; ++r) {
      Floats done[kOut];
#pragma GCC unroll 6
      for (int c = 0; c < kIn; ++c) line[c] = halfway[c][r];
      kLine(line, done);
      write(r, done, channel, lanes);
    }
  });
}

template <int kIn, void kLine(const Floats (&)[kIn], Floats (&)[6])>
HWY_INLINE void transform_to_points(f32* to, Strides to_strides, const f32* from, Strides from_strides,
                                    i64 channels) {
  const auto write = [&](int row, Floats(&values)[6], i64 channel, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
#pragma GCC unroll 6
    for (int c = 0; c < 6; ++c)
      lanes.store(to + row * to_strides.row + c * to_strides.column + channel, values[c]);
  };
  transform_square<kIn, 6, kLine>(from, from_strides, channels, write);
}

}  // namespace

void transform_filter(f32* to, Strides to_strides, const f32* from, Strides from_strides, i64 channels) {
  transform_to_points<3, filter_line>(to, to_strides, from, from_strides, channels);
}

void transform_input(f32* to, Strides to_strides, const f32* from, Strides from_strides, i64 channels) {
  transform_to_points<6, input_line>(to, to_strides, from, from_strides, channels);
}

void transform_result(std::span<const Output> lines, i64 first, i64 pixels, const f32* from,
                      Strides from_strides, i64 channels) {
  const auto write = [&](int row, Floats(&values)[4], i64 channel, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
    Floats sums[4][1] = {{values[0]}, {values[1]}, {values[2]}, {values[3]}};
    if (row < lines.size()) write_sums(sums, lines[row], first, channel, pixels, lanes);
  };
  transform_square<6, 4, result_line>(from, from_strides, channels, write);
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(transform_filter);
HWY_EXPORT(transform_input);
HWY_EXPORT(transform_result);

void transform_filter(f32* to, Strides to_strides, const f32* from, Strides from_strides, i64 channels) {
  HWY_DYNAMIC_DISPATCH(transform_filter)(to, to_strides, from, from_strides, channels);
}

void transform_input(f32* to, Strides to_strides, const f32* from, Strides from_strides, i64 channels) {
  HWY_DYNAMIC_DISPATCH(transform_input)(to, to_strides, from, from_strides, channels);
}

void transform_result(std::span<const Output> lines, i64 first, i64 pixels, const f32* from,
                      Strides from_strides, i64 channels) {
  HWY_DYNAMIC_DISPATCH(transform_result)(lines, first, pixels, from, from_strides, channels);
}

}  // namespace kiln::cpu::simd
#endif
