#include "backends/cpu/simd/taps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/taps.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/output-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kPixels = 8;
/// There is too little arithmetic to hide a write that misses the cache, so results are fetched ahead.
constexpr i64 kFloatsAhead = 1024;
/// slide_filter() passes over a line once for each vector of channels, so wide pixels defeat the prefetcher.
constexpr i64 kMostSlidingVectors = 8;

/// One vector of channels of up to kPixels results. Where the number of taps and the stride are constants
/// (not 0), each input is loaded once for all the results that see it.
template <TapCombiner kCombiner, int kTaps, int kStride, bool kAtBorder, class Lanes>
HWY_INLINE void combine_block(const TapRun& run, const Output& output, i64 pixel, i64 channel, Lanes lanes) {
  constexpr bool kSums = kCombiner == TapCombiner::WeightedSum;
  const Floats padding = splat(kSums ? 0 : -kInfinity);
  Floats totals[kPixels][1];
#pragma GCC unroll 8
  for (auto& total : totals) total[0] = padding;
  const i64 first = run.window.first + pixel * run.window.stride;
#pragma GCC unroll 8
  for (int p = 0; p < kPixels; ++p)
    __builtin_prefetch(output.data + (pixel + p) * output.pitch + channel + kFloatsAhead, 0, 2);

  for (const TapLine& line : run.lines) {
    const auto weight = [&](i64 tap) HWY_ATTR KILN_ALWAYS_INLINE {
      return kSums ? lanes.load(line.weights + tap * run.weights_pitch + channel) : padding;
    };
    const auto load = [&](const f32* address, i64 place) HWY_ATTR KILN_ALWAYS_INLINE {
      return !kAtBorder || static_cast<u64>(place) < static_cast<u64>(run.window.size) ? lanes.load(address)
                                                                                       : padding;
    };
    const auto combine = [&](int p, Floats x, Floats factor) HWY_ATTR KILN_ALWAYS_INLINE {
      totals[p][0] = kSums ? hn::MulAdd(x, factor, totals[p][0]) : maximum(x, totals[p][0]);
    };
    const f32* input = line.input + first * run.input_pitch + channel;
    if constexpr (kTaps > 0) {
      Floats weights[kTaps];
#pragma GCC unroll 8
      for (int tap = 0; tap < kTaps; ++tap) weights[tap] = weight(tap);
#pragma GCC unroll 32
      for (int place = 0; place < (kPixels - 1) * kStride + kTaps; ++place, input += run.input_pitch) {
        const Floats x = load(input, first + place);
#pragma GCC unroll 8
        for (int p = 0; p < kPixels; ++p) {
          if (const int tap = place - p * kStride; tap >= 0 && tap < kTaps) combine(p, x, weights[tap]);
        }
      }
    } else {
      for (i64 tap = 0; tap < run.window.taps; ++tap) {
        const Floats factor = weight(tap);
#pragma GCC unroll 8
        for (int p = 0; p < kPixels; ++p) {
          const i64 place = p * run.window.stride + tap * run.window.dilation;
          combine(p, load(input + place * run.input_pitch, first + place), factor);
        }
      }
    }
  }
  write_sums(totals, output, pixel, channel, kAtBorder ? run.pixels - pixel : kPixels, lanes);
}

/// The same for a maximum whose windows overlap: first down each column, then across.
template <int kTaps, int kStride, bool kAtBorder, class Lanes>
HWY_INLINE void max_block(const TapRun& run, const Output& output, i64 pixel, i64 channel, Lanes lanes) {
  constexpr int kPlaces = (kPixels - 1) * kStride + kTaps;
  const i64 first = run.window.first + pixel * kStride;
  Floats columns[kPlaces];
#pragma GCC unroll 32
  for (Floats& column : columns) column = splat(-kInfinity);
  for (const TapLine& line : run.lines) {
    const f32* input = line.input + first * run.input_pitch + channel;
#pragma GCC unroll 32
    for (int place = 0; place < kPlaces; ++place, input += run.input_pitch) {
      if (!kAtBorder || static_cast<u64>(first + place) < static_cast<u64>(run.window.size))
        columns[place] = maximum(lanes.load(input), columns[place]);
    }
  }
  Floats totals[kPixels][1];
#pragma GCC unroll 8
  for (int p = 0; p < kPixels; ++p) {
    // In pairs, which the compiler shares between neighbouring windows.
    const Floats* window = columns + p * kStride;
    totals[p][0] = window[kTaps - 1];
#pragma GCC unroll 4
    for (int tap = 0; tap + 1 < kTaps; tap += 2)
      totals[p][0] = maximum(maximum(window[tap], window[tap + 1]), totals[p][0]);
  }
  write_sums(totals, output, pixel, channel, kAtBorder ? run.pixels - pixel : kPixels, lanes);
}

template <TapCombiner kCombiner, int kTaps = 0, int kStride = 0>
void combine_run(const TapRun run, const Output output) {
  const i64 reach = (kPixels - 1) * run.window.stride + (run.window.taps - 1) * run.window.dilation + 1;
  for (i64 pixel = 0; pixel < run.pixels; pixel += kPixels) {
    const i64 first = run.window.first + pixel * run.window.stride;
    const bool interior = first >= 0 && first + reach <= run.window.size && pixel + kPixels <= run.pixels;
    for_each_vector(run.channels, [&](i64 channel, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
      if constexpr (kCombiner == TapCombiner::Max && kTaps > kStride) {
        interior ? max_block<kTaps, kStride, false>(run, output, pixel, channel, lanes)
                 : max_block<kTaps, kStride, true>(run, output, pixel, channel, lanes);
      } else if (interior) {
        combine_block<kCombiner, kTaps, kStride, false>(run, output, pixel, channel, lanes);
      } else {
        combine_block<kCombiner, kTaps, kStride, true>(run, output, pixel, channel, lanes);
      }
    });
  }
}

/// One vector of channels of a whole run, for a 3x3 filter of stride 1. The filter stays in registers, and
/// each column of inputs is loaded once and added to the three sums that are under way.
template <class Lanes>
HWY_INLINE void slide_filter(const TapRun& run, const Output& output, i64 channel, Lanes lanes) {
  constexpr int kSide = 3;
  Floats weights[kSide][kSide];
  Floats sums[kSide];  // by the last tap that each has had
  const f32* inputs[kSide];
#pragma GCC unroll 3
  for (int line = 0; line < kSide; ++line) {
    sums[line] = splat(0);
    inputs[line] = run.lines[line].input + channel;
#pragma GCC unroll 3
    for (int tap = 0; tap < kSide; ++tap)
      weights[line][tap] = lanes.load(run.lines[line].weights + tap * run.weights_pitch + channel);
  }

  i64 place = run.window.first;
  const auto advance = [&]() HWY_ATTR KILN_ALWAYS_INLINE {
    sums[2] = sums[1];
    sums[1] = sums[0];
    sums[0] = splat(0);
    if (HWY_LIKELY(static_cast<u64>(place) < static_cast<u64>(run.window.size))) {
#pragma GCC unroll 3
      for (int line = 0; line < kSide; ++line) {
        const Floats x = lanes.load(inputs[line] + place * run.input_pitch);
#pragma GCC unroll 3
        for (int tap = 0; tap < kSide; ++tap) sums[tap] = hn::MulAdd(x, weights[line][tap], sums[tap]);
      }
    }
    ++place;
    return sums[2];
  };
  advance();
  advance();

  constexpr int kTogether = 4;
  i64 pixel = 0;
  for (; pixel + kTogether <= run.pixels; pixel += kTogether) {
    Floats results[kTogether][1];
#pragma GCC unroll 4
    for (auto& result : results) result[0] = advance();
    write_sums(results, output, pixel, channel, kTogether, lanes);
  }
  for (; pixel < run.pixels; ++pixel) {
    Floats result[1][1] = {{advance()}};
    write_sums(result, output, pixel, channel, 1, lanes);
  }
}

void slide_run(const TapRun run, const Output output) {
  for_each_vector(run.channels, [&](i64 channel, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
    slide_filter(run, output, channel, lanes);
  });
}

}  // namespace

void combine_taps(const TapRun& run, const Output& output) {
  using enum TapCombiner;
  const auto is = [&](i64 taps, i64 stride) {
    return run.window.taps == taps && run.window.stride == stride && run.window.dilation == 1;
  };
  if (run.combiner == Max && is(2, 2)) return combine_run<Max, 2, 2>(run, output);
  if (run.combiner == Max && is(3, 1)) return combine_run<Max, 3, 1>(run, output);
  if (run.combiner == Max && is(3, 2)) return combine_run<Max, 3, 2>(run, output);
  if (run.combiner == Max && is(5, 1)) return combine_run<Max, 5, 1>(run, output);
  if (run.combiner == Max) return combine_run<Max>(run, output);
  if (is(3, 1) && run.lines.size() == 3 && run.channels <= kMostSlidingVectors * kLanes)
    return slide_run(run, output);
  if (is(3, 1)) return combine_run<WeightedSum, 3, 1>(run, output);
  if (is(3, 2)) return combine_run<WeightedSum, 3, 2>(run, output);
  if (is(5, 1)) return combine_run<WeightedSum, 5, 1>(run, output);
  if (is(5, 2)) return combine_run<WeightedSum, 5, 2>(run, output);
  if (is(7, 1)) return combine_run<WeightedSum, 7, 1>(run, output);
  combine_run<WeightedSum>(run, output);
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(combine_taps);

void combine_taps(const TapRun& run, const Output& output) {
  HWY_DYNAMIC_DISPATCH(combine_taps)(run, output);
}

}  // namespace kiln::cpu::simd
#endif
