// Which keys each query sees through a mask, so that attention can leave out the others: half the work under
// a causal mask, and nearly all under a sliding window. A kernel of its own reads the mask once for all
// heads.
#pragma once

#include "backends/cuda/kernels/attention_softmax.cuh"

namespace kiln::device {

/// Keys outside [first, end) get no weight, and those in [clear_first, clear_end) have a bias of 0.
struct alignas(16) KeySpan {
  i32 first, end, clear_first, clear_end;

  static KILN_INLINE KeySpan all(int keys) { return {0, keys, 0, 0}; }
  static KILN_INLINE KeySpan of_no_query(int keys) { return {keys, 0, 0, keys}; }

  /// For the queries of both.
  KILN_INLINE KeySpan joined(const KeySpan& other) const {
    return {least(first, other.first), greatest(end, other.end), greatest(clear_first, other.clear_first),
            least(clear_end, other.clear_end)};
  }

  KILN_INLINE KeySpan joined_over_warp() const {
    KeySpan span = *this;
    KILN_UNROLL
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      const auto other = [&](int value) { return __shfl_xor_sync(kAllLanes, value, distance); };
      span =
          span.joined({other(span.first), other(span.end), other(span.clear_first), other(span.clear_end)});
    }
    return span;
  }

  KILN_INLINE bool is_clear(int key, int count) const {
    return key >= clear_first && key + count <= clear_end;
  }
};

/// By batch and query.
struct KeySpans {
  KeySpan* spans;
  i32 batch_stride;

  /// Of the T::kRows rows that a block takes, which `place_of` gives by their numbers. A whole warp calls it.
  template <class T, class PlaceOf>
  KILN_INLINE KeySpan of_rows(int keys, PlaceOf place_of) const {
    if constexpr (!T::kHasSpans) return KeySpan::all(keys);
    KeySpan span = KeySpan::of_no_query(keys);
    KILN_UNROLL
    for (int first = 0; first < T::kRows; first += kWarpSize) {
      const QueryPlace place = place_of(least<int>(first + threadIdx.x % kWarpSize, T::kRows - 1));
      span = span.joined(spans[place.batch * batch_stride + place.query]);
    }
    return span.joined_over_warp();
  }
};

/// The bias of a tile of keys where there are spans. Most tiles are clear, so the others load theirs late.
template <class Bias, int kKeys, bool kWhole>
struct SpannedBias {
  const typename Bias::Args& args;
  const QueryPlace (&rows)[2];
  int own_key, keys;
  bool is_clear;

  KILN_INLINE void apply(float (&scores)[kKeys / 2], float scale) const {
    if (is_clear) {
      KILN_UNROLL
      for (float& score : scores) score *= scale;
      return;
    }
    KILN_UNROLL
    for (int first = 0; first < kKeys; first += 16)
      LoadedBias<Bias, 16, kWhole>(args, rows, own_key + first, keys).apply(scores + first / 2, scale);
  }
};

/// What adds the bias to a lane's scores for kKeys keys from `first_key` on.
template <class T, class Bias, int kKeys, bool kWhole>
KILN_INLINE auto tile_bias(const typename Bias::Args& args, const QueryPlace (&rows)[2], int first_key,
                           int keys, const KeySpan& span) {
  const int own_key = first_key + threadIdx.x % 4 * 2;
  if constexpr (T::kHasSpans) {
    return SpannedBias<Bias, kKeys, kWhole>{args, rows, own_key, keys, span.is_clear(first_key, kKeys)};
  } else if constexpr (T::kHasBias) {
    return LoadedBias<Bias, kKeys, kWhole>(args, rows, own_key, keys);
  } else {
    return NoBias();
  }
}

/// A warp for each of `rows` pairs of batch and query. The bias is the same for all heads.
template <class S, class Bias>
__global__ void __launch_bounds__(S::kThreads)
    find_key_spans(const __grid_constant__ typename Bias::Args args, KeySpan* spans, const i32 rows,
                   const Divisor queries, const i32 keys) {
  // No score lifts a key from a mask to where an unmasked one is. A model in f16 masks with its lowest
  // number.
  constexpr float kMasked = S::kHalfBias ? -65504.0f : -1e30f;
  constexpr float kUnmasked = -1e4f;
  constexpr int kWidth = Bias::kWidth;
  constexpr int kBatch = 4;
  constexpr int kStep = kWarpSize * kWidth;
  const int row = (blockIdx.x * S::kThreads + threadIdx.x) / kWarpSize;
  take_turn();
  if (row >= rows) return;

  const int batch = row / queries;
  const int query = row % queries;
  const int last_vector = (keys - 1) & -kWidth;
  KeySpan span = KeySpan::of_no_query(keys);
  int zeros = 0;
  bool has_unmasked = false;
#pragma unroll 1
  for (int start = threadIdx.x % kWarpSize * kWidth; start < keys; start += kBatch * kStep) {
    typename Bias::Loaded loaded[kBatch];
    KILN_UNROLL
    for (int i = 0; i < kBatch; ++i)
      loaded[i] = Bias::fetch(args, batch, 0, query, least(start + i * kStep, last_vector));
    KILN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      typename Bias::Value bias[kWidth];
      Bias::value(args, loaded[i], batch, 0, query, least(start + i * kStep, last_vector), bias);
      KILN_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) {
        const int key = start + i * kStep + lane;
        if (key >= keys || float(bias[lane]) <= kMasked) continue;
        has_unmasked |= float(bias[lane]) > kUnmasked;
        span.first = least(span.first, key);
        span.end = key + 1;
        zeros += bias[lane] == 0;
      }
    }
  }
  span = span.joined_over_warp();
  KILN_UNROLL
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    zeros += __shfl_xor_sync(kAllLanes, zeros, distance);
  span.clear_first = span.first;
  span.clear_end = zeros == span.end - span.first ? span.end : 0;
  if (!__any_sync(kAllLanes, has_unmasked)) span = KeySpan::all(keys);  // then all may count alike
  if (threadIdx.x % kWarpSize == 0) spans[row] = span;
}

}  // namespace kiln::device
