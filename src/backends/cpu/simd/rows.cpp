#include "backends/cpu/simd/rows.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

template <ScalarOp kOp>
HWY_INLINE Floats combine(Floats a, Floats b) {
  if constexpr (kOp == ScalarOp::Add) return hn::Add(a, b);
  if constexpr (kOp == ScalarOp::Mul) return hn::Mul(a, b);
  if constexpr (kOp == ScalarOp::Min) return minimum(a, b);
  if constexpr (kOp == ScalarOp::Max) return maximum(a, b);
}

template <ScalarOp kOp>
HWY_INLINE f32 combine_lanes(Floats x) {
  if constexpr (kLanes >= 16) x = combine<kOp>(x, hn::Reverse(kFloats, x));
  if constexpr (kLanes >= 8) x = combine<kOp>(x, hn::Reverse8(kFloats, x));
  x = combine<kOp>(x, hn::Reverse4(kFloats, x));
  return hn::GetLane(combine<kOp>(x, hn::Reverse2(kFloats, x)));
}

/// Combines term(position, lanes) over a row. Totals of short runs are combined in turn, which keeps long
/// sums accurate and lets the runs overlap in the processor.
template <ScalarOp kOp, class Term>
HWY_INLINE f32 fold_row(i64 length, const Term& term) {
  constexpr i64 kRun = 16 * kLanes;
  const Floats identity = splat(kOp == ScalarOp::Add   ? 0
                                : kOp == ScalarOp::Mul ? 1
                                : kOp == ScalarOp::Min ? kInfinity
                                                       : -kInfinity);
  Floats total = identity;
  for (i64 start = 0; start < length; start += kRun) {
    Floats run = identity;
    for_each_vector(HWY_MIN(kRun, length - start), [&](i64 i, auto lanes) HWY_ATTR {
      run = combine<kOp>(run, lanes.pad(term(start + i, lanes), identity));
    });
    total = combine<kOp>(total, run);
  }
  return combine_lanes<kOp>(total);
}

template <ScalarOp kOp>
HWY_INLINE f32 fold_row(const f32* row, i64 length) {
  return fold_row<kOp>(length, [&](i64 i, auto lanes) HWY_ATTR { return lanes.load(row + i); });
}

template <ScalarOp kOp>
void fold(void* out, const void* in, i64 rows, i64 length) {
  for (i64 r = 0; r < rows; ++r) {
    static_cast<f32*>(out)[r] = fold_row<kOp>(static_cast<const f32*>(in) + r * length, length);
  }
}

HWY_INLINE void shift_and_scale(f32* row, i64 length, f32 shift, f32 scale) {
  for_each_vector(length, [&](i64 i, auto lanes) HWY_ATTR {
    lanes.store(row + i, hn::Mul(hn::Sub(lanes.load(row + i), splat(shift)), splat(scale)));
  });
}

}  // namespace

FoldLoop fold_loop(ScalarOp combiner) {
  switch (combiner) {
    case ScalarOp::Add: return fold<ScalarOp::Add>;
    case ScalarOp::Mul: return fold<ScalarOp::Mul>;
    case ScalarOp::Min: return fold<ScalarOp::Min>;
    default: return fold<ScalarOp::Max>;
  }
}

// Each stage takes several rows before the next starts, so that one row's chain of dependent instructions
// overlaps with another's.
constexpr i64 kRowsTogether = 8;

void softmax(f32* values, i64 pitch, i64 rows, i64 length, const Scoring& scoring) {
  const Floats scale = splat(scoring.scale);
  const f32* bias = scoring.bias;
  for (i64 first = 0; first < rows; first += kRowsTogether) {
    const i64 count = HWY_MIN(kRowsTogether, rows - first);
    f32 greatest[kRowsTogether];
    f32 sums[kRowsTogether];
    for (i64 r = 0; r < count; ++r) {
      const i64 row = (first + r) * pitch;
      greatest[r] = fold_row<ScalarOp::Max>(length, [&](i64 i, auto lanes) HWY_ATTR {
        Floats score = hn::Mul(lanes.load(values + row + i), scale);
        if (bias) score = hn::Add(score, lanes.load(bias + row + i));
        lanes.store(values + row + i, score);
        return score;
      });
    }
    for (i64 r = 0; r < count; ++r) {
      f32* row = values + (first + r) * pitch;
      const bool masked = scoring.zero_masked_rows && greatest[r] == -kInfinity;
      const Floats shift = splat(masked ? 0 : greatest[r]);
      sums[r] = fold_row<ScalarOp::Add>(length, [&](i64 i, auto lanes) HWY_ATTR {
        const Floats power = exp_or_zero(hn::Sub(lanes.load(row + i), shift));
        lanes.store(row + i, power);
        return power;
      });
      if (masked) sums[r] = 1;
    }
    for (i64 r = 0; r < count; ++r) shift_and_scale(values + (first + r) * pitch, length, 0, 1 / sums[r]);
  }
}

void normalize(f32* values, i64 rows, i64 length, f32 epsilon, bool center) {
  const auto size = static_cast<f32>(length);
  for (i64 first = 0; first < rows; first += kRowsTogether, values += kRowsTogether * length) {
    const i64 count = HWY_MIN(kRowsTogether, rows - first);
    f32 means[kRowsTogether];
    f32 scales[kRowsTogether];
    for (i64 r = 0; r < count; ++r) {
      means[r] = center ? fold_row<ScalarOp::Add>(values + r * length, length) / size : 0;
    }
    for (i64 r = 0; r < count; ++r) {
      const f32 squares = fold_row<ScalarOp::Add>(length, [&](i64 i, auto lanes) HWY_ATTR {
        const Floats deviation = hn::Sub(lanes.load(values + r * length + i), splat(means[r]));
        return hn::Mul(deviation, deviation);
      });
      scales[r] = 1 / std::sqrt(squares / size + epsilon);
    }
    for (i64 r = 0; r < count; ++r) shift_and_scale(values + r * length, length, means[r], scales[r]);
  }
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(fold_loop);
HWY_EXPORT(softmax);
HWY_EXPORT(normalize);

FoldLoop fold_loop(ScalarOp combiner) { return HWY_DYNAMIC_DISPATCH(fold_loop)(combiner); }

void softmax(f32* values, i64 pitch, i64 rows, i64 length, const Scoring& scoring) {
  HWY_DYNAMIC_DISPATCH(softmax)(values, pitch, rows, length, scoring);
}

void normalize(f32* values, i64 rows, i64 length, f32 epsilon, bool center) {
  HWY_DYNAMIC_DISPATCH(normalize)(values, rows, length, epsilon, center);
}

}  // namespace kiln::cpu::simd
#endif
