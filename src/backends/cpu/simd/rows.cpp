#include "backends/cpu/simd/rows.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

/// Min and Max may drop a NaN.
template <ScalarOp kOp, class Vector>
HWY_INLINE Vector combine(Vector a, Vector b) {
  if constexpr (kOp == ScalarOp::Add) return hn::Add(a, b);
  if constexpr (kOp == ScalarOp::Mul) return hn::Mul(a, b);
  if constexpr (kOp == ScalarOp::Min) return hn::Min(a, b);
  if constexpr (kOp == ScalarOp::Max) return hn::Max(a, b);
}

template <ScalarOp kOp, class Tag>
HWY_INLINE auto combine_lanes(Tag tag, hn::Vec<Tag> x) {
  if constexpr (hn::MaxLanes(Tag()) >= 16) x = combine<kOp>(x, hn::Reverse(tag, x));
  if constexpr (hn::MaxLanes(Tag()) >= 8) x = combine<kOp>(x, hn::Reverse8(tag, x));
  if constexpr (hn::MaxLanes(Tag()) >= 4) x = combine<kOp>(x, hn::Reverse4(tag, x));
  return hn::GetLane(combine<kOp>(x, hn::Reverse2(tag, x)));
}

template <ScalarOp kOp, class T>
constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if constexpr (kOp == ScalarOp::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  if constexpr (kOp == ScalarOp::Max) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  return kOp == ScalarOp::Add ? 0 : 1;
}

/// Combines term(position, lanes) over a row. Totals of short runs are combined in turn, which keeps long
/// sums accurate and lets the runs overlap in the processor.
template <ScalarOp kOp, class T = f32, class Term>
HWY_INLINE T fold_row(i64 length, const Term& term) {
  constexpr i64 kRun = 16 * kLanes;
  const hn::ScalableTag<T> tag;
  const auto neutral = hn::Set(tag, identity<kOp, T>());
  auto total = neutral;
  for (i64 start = 0; start < length; start += kRun) {
    auto run = neutral;
    for_each_vector<T>(HWY_MIN(kRun, length - start), [&](i64 i, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
      run = combine<kOp>(run, lanes.pad(term(start + i, lanes), neutral));
    });
    total = combine<kOp>(total, run);
  }
  return combine_lanes<kOp>(tag, total);
}

template <ScalarOp kOp, class T>
HWY_INLINE T fold_row(const T* row, i64 length) {
  constexpr bool kDropsNan = kIsFloat<T> && (kOp == ScalarOp::Min || kOp == ScalarOp::Max);
  const hn::ScalableTag<T> tag;
  auto nans = hn::MaskFalse(tag);
  const T total = fold_row<kOp, T>(length, [&](i64 i, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
    const auto x = lanes.load(tag, row + i);
    if constexpr (kDropsNan) nans = hn::Or(nans, hn::IsNaN(x));
    return x;
  });
  return hn::AllFalse(tag, nans) ? total : std::numeric_limits<T>::quiet_NaN();
}

template <ScalarOp kOp, class T>
void fold(void* out, const void* in, i64 rows, i64 length) {
  for (i64 r = 0; r < rows; ++r)
    static_cast<T*>(out)[r] = fold_row<kOp>(static_cast<const T*>(in) + r * length, length);
}

template <class T>
FoldLoop fold_loop_of(ScalarOp combiner) {
  switch (combiner) {
    case ScalarOp::Add: return fold<ScalarOp::Add, T>;
    case ScalarOp::Mul: return fold<ScalarOp::Mul, T>;
    case ScalarOp::Min: return fold<ScalarOp::Min, T>;
    default: return fold<ScalarOp::Max, T>;
  }
}

HWY_INLINE void shift_and_scale(f32* out, const f32* row, i64 length, f32 shift, f32 scale) {
  for_each_vector(length, [&](i64 i, auto lanes) HWY_ATTR {
    lanes.store(out + i, hn::Mul(hn::Sub(lanes.load(row + i), splat(shift)), splat(scale)));
  });
}

}  // namespace

FoldLoop fold_loop(ScalarOp combiner, DType dtype) {
  switch (dtype) {
    case DType::F32: return fold_loop_of<f32>(combiner);
    case DType::I32: return fold_loop_of<i32>(combiner);
    case DType::I64: return fold_loop_of<i64>(combiner);
    default: return nullptr;
  }
}

void add_to_totals(f32* results, const f32* values, f64* totals, i64 count) {
  const hn::ScalableTag<f64> wide;
  const hn::Rebind<f32, decltype(wide)> narrow;
  for_each_vector<f64>(count, [=](i64 i, auto lanes) HWY_ATTR {
    const auto total =
        hn::Add(lanes.load(wide, totals + i), hn::PromoteTo(wide, lanes.load(narrow, values + i)));
    lanes.store(wide, totals + i, total);
    lanes.store(narrow, results + i, hn::DemoteTo(narrow, total));
  });
}

// Each stage takes several rows before the next starts, so that one row's chain of dependent instructions
// overlaps with another's.
constexpr i64 kRowsTogether = 8;

void softmax(f32* results, const f32* values, i64 pitch, i64 rows, i64 length, const Scoring& scoring) {
  const Floats scale = splat(scoring.scale);
  const f32* bias = scoring.bias;
  const i64 bias_pitch = scoring.bias_pitch;
  const bool adjusts = bias || scoring.scale != 1;
  const f32* scores = adjusts ? results : values;
  for (i64 first = 0; first < rows; first += kRowsTogether) {
    const i64 count = HWY_MIN(kRowsTogether, rows - first);
    f32 greatest[kRowsTogether];
    f32 sums[kRowsTogether];
    for (i64 r = 0; r < count; ++r) {
      const i64 row = (first + r) * pitch;
      greatest[r] = fold_row<ScalarOp::Max>(length, [&](i64 i, auto lanes) HWY_ATTR {
        Floats score = lanes.load(values + row + i);
        if (!adjusts) return score;
        score = hn::Mul(score, scale);
        if (bias) score = hn::Add(score, lanes.load(bias + (first + r) * bias_pitch + i));
        lanes.store(results + row + i, score);
        return score;
      });
    }
    for (i64 r = 0; r < count; ++r) {
      const i64 row = (first + r) * pitch;
      const bool masked = scoring.zero_masked_rows && greatest[r] == -kInfinity;
      const Floats shift = splat(masked ? 0 : greatest[r]);
      sums[r] = fold_row<ScalarOp::Add>(length, [&](i64 i, auto lanes) HWY_ATTR {
        const Floats power = exp_or_zero(hn::Sub(lanes.load(scores + row + i), shift));
        lanes.store(results + row + i, power);
        return power;
      });
      if (masked && sums[r] == 0) sums[r] = 1;
    }
    for (i64 r = 0; r < count; ++r) {
      f32* row = results + (first + r) * pitch;
      shift_and_scale(row, row, length, 0, 1 / sums[r]);
    }
  }
}

void log_softmax(f32* results, const f32* values, i64 rows, i64 length) {
  for (i64 first = 0; first < rows; first += kRowsTogether, values += kRowsTogether * length) {
    const i64 count = HWY_MIN(kRowsTogether, rows - first);
    f32 greatest[kRowsTogether];
    f32 sums[kRowsTogether];
    for (i64 r = 0; r < count; ++r) greatest[r] = fold_row<ScalarOp::Max>(values + r * length, length);
    const auto shifted = [&](i64 r, i64 i, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
      return hn::Sub(lanes.load(values + r * length + i), splat(greatest[r]));
    };
    for (i64 r = 0; r < count; ++r) {
      sums[r] = fold_row<ScalarOp::Add>(
          length, [&](i64 i, auto lanes) HWY_ATTR { return exp_or_zero(shifted(r, i, lanes)); });
    }
    for (i64 r = 0; r < count; ++r) {
      const Floats logarithm = splat(std::log(sums[r]));
      for_each_vector(length, [&](i64 i, auto lanes) HWY_ATTR {
        lanes.store(results + (first + r) * length + i, hn::Sub(shifted(r, i, lanes), logarithm));
      });
    }
  }
}

void normalize(f32* results, const f32* values, i64 rows, i64 length, f32 epsilon, bool center) {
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
    for (i64 r = 0; r < count; ++r) {
      shift_and_scale(results + (first + r) * length, values + r * length, length, means[r], scales[r]);
    }
  }
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(fold_loop);
HWY_EXPORT(add_to_totals);
HWY_EXPORT(softmax);
HWY_EXPORT(log_softmax);
HWY_EXPORT(normalize);

FoldLoop fold_loop(ScalarOp combiner, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(fold_loop)(combiner, dtype);
}

void add_to_totals(f32* results, const f32* values, f64* totals, i64 count) {
  HWY_DYNAMIC_DISPATCH(add_to_totals)(results, values, totals, count);
}

void softmax(f32* results, const f32* values, i64 pitch, i64 rows, i64 length, const Scoring& scoring) {
  HWY_DYNAMIC_DISPATCH(softmax)(results, values, pitch, rows, length, scoring);
}

void log_softmax(f32* results, const f32* values, i64 rows, i64 length) {
  HWY_DYNAMIC_DISPATCH(log_softmax)(results, values, rows, length);
}

void normalize(f32* results, const f32* values, i64 rows, i64 length, f32 epsilon, bool center) {
  HWY_DYNAMIC_DISPATCH(normalize)(results, values, rows, length, epsilon, center);
}

}  // namespace kiln::cpu::simd
#endif
