// The threads of a block that work on the same line of values.
#pragma once

#include "backends/cuda/kernels/prelude.cuh"

namespace kiln::device {

template <class T, int N>
struct Array {
  T items[N];
  KILN_INLINE T& operator[](int i) { return items[i]; }
  KILN_INLINE const T& operator[](int i) const { return items[i]; }
};

/// Passes each word of a value through `shuffle`.
template <class T, class Shuffle>
KILN_INLINE T shuffle_words(const T& value, Shuffle shuffle) {
  constexpr int kWords = (sizeof(T) + 3) / 4;
  u32 words[kWords] = {};
  memcpy(words, &value, sizeof(T));
  KILN_UNROLL
  for (int i = 0; i < kWords; ++i) words[i] = shuffle(words[i]);
  T result;
  memcpy(&result, words, sizeof(T));
  return result;
}

/// A block of S::kThreads threads is teams of S::kTeamSize. Members are neighbours, unless S::kColumns says
/// that memory runs across the lines: then teams are.
template <class S>
struct Team {
  static constexpr int kSize = S::kTeamSize;
  static constexpr int kTeams = S::kThreads / kSize;
  static constexpr int kSpacing = S::kColumns ? kTeams : 1;
  static constexpr int kSpan = kSpacing * kSize;

  static KILN_INLINE int member() { return threadIdx.x / kSpacing % kSize; }
  static KILN_INLINE int number() { return S::kColumns ? threadIdx.x % kTeams : threadIdx.x / kSize; }

  /// Gives each member the merged values of all, in an order that never changes. The whole block calls it.
  template <class T, class Merge>
  static KILN_INLINE T merged(T value, Merge merge) {
    value = merged_in_warp<least(kSpan, kWarpSize)>(value, merge);
    if constexpr (kSize > 1 && kSpan > kWarpSize) {
      constexpr int kTeamsInWarp = least(kSpacing, kWarpSize);
      constexpr int kStep = greatest(kSpacing, kWarpSize);  // between members whose values still differ
      constexpr int kValues = kSpan / kStep;
      constexpr int kReaders = least(kWarpSize / kTeamsInWarp, kValues);
      __shared__ T values[S::kThreads / kWarpSize][kTeamsInWarp];
      const auto value_of = [&](u32 thread) -> T& {
        return values[thread / kWarpSize][thread % kTeamsInWarp];
      };

      __syncthreads();
      if (threadIdx.x % kWarpSize < kTeamsInWarp) value_of(threadIdx.x) = value;
      __syncthreads();
      const u32 first = threadIdx.x / kSpan * kSpan + threadIdx.x % kSpacing + member() % kReaders * kStep;
      value = value_of(first);
      KILN_UNROLL
      for (int i = kReaders; i < kValues; i += kReaders) value = merge(value, value_of(first + i * kStep));
      value = merged_in_warp<kReaders * kTeamsInWarp>(value, merge);
    }
    return value;
  }

 private:
  template <int kLanes, class T, class Merge>
  static KILN_INLINE T merged_in_warp(T value, Merge merge) {
    KILN_UNROLL
    for (int distance = kSpacing; distance < kLanes; distance *= 2) {
      value = merge(
          value, shuffle_words(value, [&](u32 word) { return __shfl_xor_sync(kAllLanes, word, distance); }));
    }
    return value;
  }
};

}  // namespace kiln::device
