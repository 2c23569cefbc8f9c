// Pooling, and convolution with few channels to a group. A thread takes a vector of channels at S::kPixels
// neighbouring pixels of a row, so that most of what it loads and converts serves several of them. Rows above
// and below are its neighbours' and come from the L1 cache.
#pragma once

#include "backends/cuda/kernels/statistics.cuh"

namespace kiln::device {

template <class Index>
struct WindowSizes {
  Index threads;
  // The digits of a thread's number, fastest first. A slab is a run of channel vectors, short enough that a
  // block spans several rows.
  DivisorOf<Index> slab_vectors, near, far, slabs;
  Index output_width;
  Index group_channels;  ///< of the input
};

template <class S>
struct WindowPlace {
  using Index = typename S::Index;
  using Value = typename S::Value;
  /// With dilation, neighbouring pixels share little, and a thread takes only one.
  static constexpr int kColumns = (S::kPixels - 1) * S::kStrideX + S::kTapsX;
  static constexpr int kUnrolledRows = S::kTapsY * S::kTapsX <= 25 ? S::kTapsY : 1;

  const WindowSizes<Index>& sizes;
  bool active;
  Index image, y, x, channel;

  explicit KILN_INLINE WindowPlace(const WindowSizes<Index>& sizes) : sizes(sizes) {
    image = Index(last_block_first()) * S::kThreads + threadIdx.x;
    active = image < sizes.threads;
    if (!active) image = 0;
    const Index vector = take_digit(image, sizes.slab_vectors);
    const Index near = take_digit(image, sizes.near);
    const Index far = take_digit(image, sizes.far);
    channel = (take_digit(image, sizes.slabs) * value_of(sizes.slab_vectors) + vector) * S::kWidth;
    y = S::kRowsNear ? near : far;
    x = (S::kRowsNear ? far : near) * S::kPixels;
  }

  // X is over [image, member of the group, y, x, channel], padding included. A row is what one row of taps
  // sees.

  KILN_INLINE Index from_y(int tap_y) const { return y * S::kStrideY + tap_y * S::kDilationY; }
  KILN_INLINE Index from_x(int column) const { return x * S::kStrideX + column * S::kDilationX; }

  template <class X>
  KILN_INLINE void fetch_row(const typename X::Args& args, Index member, int tap_y,
                             typename X::Loaded (&loaded)[kColumns]) const {
    KILN_UNROLL
    for (int column = 0; column < kColumns; ++column)
      loaded[column] = X::fetch(args, image, member, from_y(tap_y), from_x(column), channel);
  }

  template <class X>
  KILN_INLINE void convert_row(const typename X::Args& args, Index member, int tap_y,
                               const typename X::Loaded (&loaded)[kColumns],
                               Value (&row)[kColumns][S::kWidth]) const {
    KILN_UNROLL
    for (int column = 0; column < kColumns; ++column)
      X::value(args, loaded[column], image, member, from_y(tap_y), from_x(column), channel, row[column]);
  }

  template <class X>
  KILN_INLINE void read_row(const typename X::Args& args, int tap_y,
                            Value (&row)[kColumns][S::kWidth]) const {
    typename X::Loaded loaded[kColumns];
    fetch_row<X>(args, 0, tap_y, loaded);
    convert_row<X>(args, 0, tap_y, loaded, row);
  }

  // The epilogue is over [image, y, x, channel].

  template <class E>
  KILN_INLINE void fetch_epilogue(const typename E::Args& args,
                                  typename E::Loaded (&loaded)[S::kPixels]) const {
    KILN_UNROLL
    for (int pixel = 0; pixel < S::kPixels; ++pixel) {
      loaded[pixel] = E::fetch(args, image, y, least(x + pixel, sizes.output_width - 1), channel);
    }
  }

  template <class E>
  KILN_INLINE void store(const typename E::Args& args, const typename E::Loaded (&loaded)[S::kPixels],
                         const Value (&results)[S::kPixels][S::kWidth]) const {
    KILN_UNROLL
    for (int pixel = 0; pixel < S::kPixels; ++pixel) {
      if (S::kWholeTiles || x + pixel < sizes.output_width)
        E::finish(args, loaded[pixel], image, y, x + pixel, channel, results[pixel]);
    }
  }
};

template <class S, class X, class E>
__global__ void __launch_bounds__(S::kThreads)
    pool(const typename X::Args input, const typename E::Args epilogue,
         const WindowSizes<typename S::Index> sizes) {
  using Place = WindowPlace<S>;
  using Value = typename S::Value;
  using F = Fold<Value, int(S::kMean ? Combiner::Add : Combiner::Max)>;
  const Place place(sizes);
  take_turn();
  if (!place.active) return;

  // Rows first: that is one step for each value read.
  Value columns[Place::kColumns][S::kWidth];
  place.template read_row<X>(input, 0, columns);
#pragma unroll Place::kUnrolledRows
  for (int tap_y = 1; tap_y < S::kTapsY; ++tap_y) {
    Value row[Place::kColumns][S::kWidth];
    place.template read_row<X>(input, tap_y, row);
    KILN_UNROLL
    for (int i = 0; i < Place::kColumns * S::kWidth; ++i) {
      Value& so_far = columns[i / S::kWidth][i % S::kWidth];
      so_far = F::combine(so_far, row[i / S::kWidth][i % S::kWidth]);
    }
  }

  Value results[S::kPixels][S::kWidth];
  KILN_UNROLL
  for (int i = 0; i < S::kPixels * S::kWidth; ++i) {
    const int pixel = i / S::kWidth;
    const int lane = i % S::kWidth;
    Value result = columns[pixel * S::kStrideX][lane];
    KILN_UNROLL
    for (int tap_x = 1; tap_x < S::kTapsX; ++tap_x)
      result = F::combine(result, columns[pixel * S::kStrideX + tap_x][lane]);
    if constexpr (S::kMean) result *= Value(1) / (S::kTapsY * S::kTapsX);
    results[pixel][lane] = result;
  }
  typename E::Loaded loaded[S::kPixels];
  place.template fetch_epilogue<E>(epilogue, loaded);
  place.template store<E>(epilogue, loaded, results);
}

/// The filter W is over [member of the group, tap y, tap x, channel]. With S::kFetchAll there are registers
/// for all that a thread loads, so that it waits for memory only once; weights then come before the wait.
template <class S, class X, class W, class E>
__global__ void __launch_bounds__(S::kThreads, S::kFetchAll ? 3 : 0)
    depthwise(const typename X::Args input, const typename W::Args filter, const typename E::Args epilogue,
              const WindowSizes<typename S::Index> sizes) {
  using Place = WindowPlace<S>;
  using Value = typename S::Value;
  constexpr int kHeldRows = S::kFetchAll ? S::kTapsY : 1;
  constexpr bool kFetchBeforeWait = S::kFetchAll && W::kOnlyWeights && E::kOnlyWeights;
  const Place place(sizes);
  typename X::Loaded rows[kHeldRows][Place::kColumns];
  typename W::Loaded taps[kHeldRows][S::kTapsX];
  typename E::Loaded loaded[S::kPixels];
  const auto fetch_taps = [&](typename S::Index member, int tap_y) {
    KILN_UNROLL
    for (int tap_x = 0; tap_x < S::kTapsX; ++tap_x)
      taps[tap_y % kHeldRows][tap_x] = W::fetch(filter, member, tap_y, tap_x, place.channel);
  };

  if constexpr (!kFetchBeforeWait) take_turn();
  if constexpr (S::kFetchAll) {
    KILN_UNROLL
    for (int tap_y = 0; tap_y < S::kTapsY; ++tap_y) fetch_taps(0, tap_y);
    place.template fetch_epilogue<E>(epilogue, loaded);
    if constexpr (kFetchBeforeWait) take_turn();
    KILN_UNROLL
    for (int tap_y = 0; tap_y < S::kTapsY; ++tap_y) place.template fetch_row<X>(input, 0, tap_y, rows[tap_y]);
  }

  Value sums[S::kPixels][S::kWidth] = {};
#pragma unroll 1
  for (typename S::Index member = 0; member < (S::kGrouped ? sizes.group_channels : 1); ++member) {
#pragma unroll(S::kFetchAll ? S::kTapsY : Place::kUnrolledRows)
    for (int tap_y = 0; tap_y < S::kTapsY; ++tap_y) {
      if constexpr (!S::kFetchAll) {
        place.template fetch_row<X>(input, member, tap_y, rows[0]);
        fetch_taps(member, tap_y);
      }
      Value row[Place::kColumns][S::kWidth];
      place.template convert_row<X>(input, member, tap_y, rows[tap_y % kHeldRows], row);
      KILN_UNROLL
      for (int tap_x = 0; tap_x < S::kTapsX; ++tap_x) {
        Value weights[S::kWidth];
        W::value(filter, taps[tap_y % kHeldRows][tap_x], member, tap_y, tap_x, place.channel, weights);
        KILN_UNROLL
        for (int i = 0; i < S::kPixels * S::kWidth; ++i) {
          const int pixel = i / S::kWidth;
          const int lane = i % S::kWidth;
          sums[pixel][lane] += row[pixel * S::kStrideX + tap_x][lane] * weights[lane];
        }
      }
    }
  }
  if constexpr (!S::kFetchAll) place.template fetch_epilogue<E>(epilogue, loaded);
  if (place.active) place.template store<E>(epilogue, loaded, sums);
}

}  // namespace kiln::device
