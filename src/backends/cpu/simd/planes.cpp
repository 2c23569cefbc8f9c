#include "backends/cpu/simd/planes.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/planes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

/// A vector of a line's places from `place` on, with `padding` for those outside 0..size-1.
HWY_INLINE Floats load_padded(const f32* line, i64 place, i64 size, Floats padding) {
  if (place >= size || place <= -kLanes) return padding;
  if (place >= 0) return hn::LoadNOr(padding, kFloats, line + place, HWY_MIN(size - place, kLanes));
  const Floats start = hn::LoadNOr(padding, kFloats, line, HWY_MIN(size, kLanes));
  return hn::IfThenElse(hn::FirstN(kFloats, -place), padding, hn::SlideUpLanes(kFloats, start, -place));
}

/// kVectors of results for each filter. Only a block at a border may be cut short.
template <TapCombiner kCombiner, int kFilters, int kStride, int kVectors, bool kAtBorder>
HWY_INLINE void slide_block(const PlaneRun& run, f32* results, i64 pixel) {
  constexpr bool kSums = kCombiner == TapCombiner::WeightedSum;
  const Floats padding = splat(kSums ? 0 : -kInfinity);
  Floats totals[kFilters][kVectors];
#pragma GCC unroll 16
  for (int i = 0; i < kFilters * kVectors; ++i) totals[i / kVectors][i % kVectors] = padding;

  for (const TapLine& line : run.lines) {
    const auto load = [&](i64 place) HWY_ATTR KILN_ALWAYS_INLINE {
      return kAtBorder ? load_padded(line.input, place, run.window.size, padding)
                       : hn::LoadU(kFloats, line.input + place);
    };
    for (i64 tap = 0; tap < run.window.taps; ++tap) {
      Floats weights[kFilters];
#pragma GCC unroll 4
      for (int f = 0; f < kFilters; ++f)
        weights[f] = kSums ? splat(line.weights[tap * run.tap_pitch + f * run.filter_pitch]) : padding;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const i64 place = run.window.first + (pixel + v * kLanes) * kStride + tap * run.window.dilation;
        const Floats x =
            kStride == 1 ? load(place) : hn::ConcatEven(kFloats, load(place + kLanes), load(place));
#pragma GCC unroll 4
        for (int f = 0; f < kFilters; ++f)
          totals[f][v] = kSums ? hn::MulAdd(x, weights[f], totals[f][v]) : maximum(x, totals[f][v]);
      }
    }
  }

#pragma GCC unroll 16
  for (int i = 0; i < kFilters * kVectors; ++i) {
    const i64 first = pixel + i % kVectors * kLanes;
    hn::StoreN(totals[i / kVectors][i % kVectors], kFloats, results + i / kVectors * run.pixels + first,
               kAtBorder ? HWY_MIN(run.pixels - first, kLanes) : kLanes);
  }
}

template <TapCombiner kCombiner, int kFilters, int kStride>
void slide_run(const PlaneRun run, f32* results) {
  constexpr int kVectors = HWY_REGISTERS >= 32 || kFilters <= 2 ? 4 : 2;
  // The results from `begin` to `end` load whole vectors inside the line.
  const i64 begin = (std::max<i64>(-run.window.first, 0) + kStride - 1) / kStride;
  const i64 end =
      std::min(run.pixels,
               (run.window.size - run.window.first - (run.window.taps - 1) * run.window.dilation) / kStride);
  for (i64 pixel = 0; pixel < run.pixels;) {
    if (pixel < begin || end - pixel < kLanes) {
      slide_block<kCombiner, kFilters, kStride, 1, true>(run, results, pixel);
      pixel += kLanes;
    } else if (end - begin >= kVectors * kLanes) {
      // The last of these blocks overlaps the one before it.
      pixel = std::min(pixel, end - kVectors * kLanes);
      slide_block<kCombiner, kFilters, kStride, kVectors, false>(run, results, pixel);
      pixel += kVectors * kLanes;
    } else {
      slide_block<kCombiner, kFilters, kStride, 1, false>(run, results, pixel);
      pixel += kLanes;
    }
  }
}

template <int kStride>
void slide_with_stride(const PlaneRun& run, f32* results) {
  using enum TapCombiner;
  if (run.combiner == Max) return slide_run<Max, 1, kStride>(run, results);
  static constexpr decltype(&slide_run<WeightedSum, 1, kStride>) kByFilters[kMostPlaneFilters] = {
      slide_run<WeightedSum, 1, kStride>, slide_run<WeightedSum, 2, kStride>,
      slide_run<WeightedSum, 3, kStride>, slide_run<WeightedSum, 4, kStride>};
  kByFilters[run.filters - 1](run, results);
}

}  // namespace

void slide_over_planes(const PlaneRun& run, f32* results) {
  (run.window.stride == 1 ? slide_with_stride<1> : slide_with_stride<kMostPlaneStride>)(run, results);
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(slide_over_planes);

void slide_over_planes(const PlaneRun& run, f32* results) {
  HWY_DYNAMIC_DISPATCH(slide_over_planes)(run, results);
}

}  // namespace kiln::cpu::simd
#endif
