#include "backends/cpu/simd/taps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/taps.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

template <TapCombiner kCombiner, int kPixels, int kVectors, class Lanes>
HWY_INLINE void combine_block(const TapRun& run, i64 pixel, i64 channel, Lanes lanes) {
  constexpr bool kSums = kCombiner == TapCombiner::WeightedSum;
  Floats totals[kPixels * kVectors];
#pragma GCC unroll 8
  for (Floats& total : totals) total = splat(kSums ? 0 : -kInfinity);
  const i64 step = run.input_step;
  for (const Tap& tap : run.taps) {
    const f32* input = run.input + tap.input + pixel * step + channel;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Floats weight = kSums ? lanes.load(run.weights + tap.weights + channel + v * kLanes) : splat(0);
#pragma GCC unroll 8
      for (int p = 0; p < kPixels; ++p) {
        const Floats x = lanes.load(input + p * step + v * kLanes);
        Floats& total = totals[p * kVectors + v];
        total = kSums ? hn::MulAdd(x, weight, total) : maximum(x, total);
      }
    }
  }
  const i64 channels = run.channels;
  f32* result = run.result + pixel * channels + channel;
#pragma GCC unroll 8
  for (int i = 0; i < kPixels * kVectors; ++i) {
    lanes.store(result + i / kVectors * channels + i % kVectors * kLanes, totals[i]);
  }
}

template <TapCombiner kCombiner, int kPixels, int kVectors>
HWY_INLINE void combine_pixels(const TapRun& run, i64 pixel) {
  i64 channel = 0;
  for (; channel + kVectors * kLanes <= run.channels; channel += kVectors * kLanes) {
    combine_block<kCombiner, kPixels, kVectors>(run, pixel, channel, Whole());
  }
  for_each_vector(run.channels - channel, [&](i64 i, auto lanes) HWY_ATTR {
    combine_block<kCombiner, kPixels, 1>(run, pixel, channel + i, lanes);
  });
}

/// Keeps several totals going at once, from pixels where there are enough and else from channels.
template <TapCombiner kCombiner>
void combine_run(const TapRun run) {
  i64 pixel = 0;
  for (; pixel + 8 <= run.pixels; pixel += 8) combine_pixels<kCombiner, 8, 1>(run, pixel);
  for (; pixel + 3 <= run.pixels; pixel += 3) combine_pixels<kCombiner, 3, 2>(run, pixel);
  for (; pixel < run.pixels; ++pixel) combine_pixels<kCombiner, 1, 4>(run, pixel);
}

}  // namespace

void combine_taps(const TapRun& run) {
  run.combiner == TapCombiner::Max ? combine_run<TapCombiner::Max>(run)
                                   : combine_run<TapCombiner::WeightedSum>(run);
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(combine_taps);

void combine_taps(const TapRun& run) { HWY_DYNAMIC_DISPATCH(combine_taps)(run); }

}  // namespace kiln::cpu::simd
#endif
