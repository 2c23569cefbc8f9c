// Running sums and the like, along lines laid out as in lines.cuh. A team's members are neighbours.
#pragma once

#include "backends/cuda/kernels/lines.cuh"

namespace kiln::device {

/// Gives `carry` merged with the values of the members before this one, and adds those of all members to it.
template <class S, class F>
KILN_INLINE F scan_team(F value, F& carry) {
  constexpr int kLanes = least(S::kTeamSize, kWarpSize);
  const int lane = threadIdx.x % kLanes;
  const auto from_below = [](F own, int distance) {
    return shuffle_words(own, [&](u32 word) { return __shfl_up_sync(kAllLanes, word, distance, kLanes); });
  };
  KILN_UNROLL
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const F below = from_below(value, distance);
    if (lane >= distance) value = F::merge(below, value);
  }
  F before = carry;
  if constexpr (S::kTeamSize > kWarpSize) {
    constexpr int kWarps = S::kTeamSize / kWarpSize;
    __shared__ F totals[Team<S>::kTeams][kWarps];
    const int warp = Team<S>::member() / kWarpSize;
    __syncthreads();
    if (lane == kWarpSize - 1) totals[Team<S>::number()][warp] = value;
    __syncthreads();
    KILN_UNROLL
    for (int other = 0; other < kWarps; ++other) {
      if (other == warp) before = carry;
      carry = F::merge(carry, totals[Team<S>::number()][other]);
    }
  } else {
    carry = F::merge(carry, shuffle_words(value, [](u32 word) {
                       return __shfl_sync(kAllLanes, word, kLanes - 1, kLanes);
                     }));
  }
  const F below = from_below(value, 1);
  return lane == 0 ? before : F::merge(before, below);
}

/// If the lines are split, `parts` holds what gather_parts found.
template <class S, class X, class E>
__global__ void __launch_bounds__(S::kThreads)
    scan(const typename X::Args x, const typename E::Args epilogue, const LineSizes<typename S::Index> sizes,
         typename Lines<S>::Statistics* parts) {
  static_assert(!S::kColumns);
  using F = typename Lines<S>::Statistic;
  const Lines<S> lines{sizes};
  take_turn();
  F carry = lines.merge_parts(parts, blockIdx.y)[0];

#pragma unroll 1
  for (typename S::Index start = lines.begin; start < lines.end; start += Lines<S>::kBatchLength) {
    auto batch = lines.template read<X>(x, start);
    KILN_UNROLL
    for (int v = 0; v < S::kVectors; ++v) {
      typename S::Value running[S::kWidth];
      KILN_UNROLL
      for (int lane = 0; lane < S::kWidth; ++lane) {
        const auto value = batch.valid[v * S::kWidth + lane] ? batch.at(v, lane) : F::none().value;
        running[lane] = lane == 0 ? value : F::combine(running[lane - 1], value);
      }
      const F before = scan_team<S>(F{running[S::kWidth - 1]}, carry);
      KILN_UNROLL
      for (int lane = 0; lane < S::kWidth; ++lane) running[lane] = F::combine(before.value, running[lane]);
      if (lines.active && batch.position(v) < lines.end)
        emit<E>(epilogue, running, lines.line, batch.position(v));
    }
  }
}

}  // namespace kiln::device
