// Scattering with the result that doing the updates one by one would give. Updates and data are seen as
// matrices with the same columns, which an update keeps. Update is a program over [update, column], and
// Target gives the row to which it goes. Old reads the data at [row, column], and Write stores there.
#pragma once

#include "backends/cuda/kernels/sort.cuh"
#include "backends/cuda/kernels/statistics.cuh"

namespace kiln::device {

template <class S>
KILN_INLINE typename S::Index thread_number() {
  return typename S::Index(blockIdx.x) * S::kThreads + threadIdx.x;
}

// For targets that are the same in all columns. Their program is over [1, update].

/// Leaves at each target the number of the last update that goes there. It runs twice: first to clear them.
template <class S, class Target, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    claim_targets(const typename Target::Args targets, const Index count, Index* claims, const i32 clear) {
  const Index number = thread_number<S>();
  take_turn();
  if (number >= count) return;
  using Claim = Choose<kSame<Index, i32>, int, long long>;
  auto* claim = reinterpret_cast<Claim*>(claims + evaluate<Target>(targets, Index{0}, number));
  if (clear) {
    *claim = 0;
  } else {
    atomicMax(claim, Claim{number});
  }
}

template <class S, class Target, class Update, class Write, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    replace_claimed(const typename Target::Args targets, const typename Update::Args updates,
                    const typename Write::Args write, const Index count, const DivisorOf<Index> vectors,
                    Index* claims) {
  Index number = thread_number<S>();
  const Index column = take_digit(number, vectors) * Update::kWidth;
  take_turn();
  if (number >= count) return;
  typename Update::Value values[Update::kWidth];
  Update::value(updates, Update::fetch(updates, number, column), number, column, values);
  const auto target = Index(evaluate<Target>(targets, Index{0}, number));
  if (claims[target] == number) emit<Write>(write, values, target, column);
}

/// The updates are sorted by target. The threads of a target's first one combine them all.
template <class S, class Old, class Update, class Write, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    combine_sorted(const typename Old::Args old, const typename Update::Args updates,
                   const typename Write::Args write, const Index count, const DivisorOf<Index> columns,
                   SortItem<S>* sorted) {
  using Value = typename Update::Value;
  Index rank = thread_number<S>();
  const Index column = take_digit(rank, columns);
  take_turn();
  if (rank >= count || (rank > 0 && sorted[rank - 1].key == sorted[rank].key)) return;
  const auto key = sorted[rank].key;
  const auto target = Index(key);
  Value value = evaluate<Old>(old, target, column);
  for (; rank < count && sorted[rank].key == key; ++rank) {
    value =
        Fold<Value, S::kCombiner>::combine(value, evaluate<Update>(updates, sorted[rank].position, column));
  }
  emit<Write, Value>(write, {value}, target, column);
}

/// Takes a warp down S::kColumnsInWarp columns. Nobody else writes there, and lanes with one target take
/// turns, so the order is fixed. Sums are of f32, and atomic only so that nothing waits for them.
template <class S, class Target, class Update, class Write, class Index>
KILN_INLINE void scatter_down(const typename Target::Args& targets, const typename Update::Args& updates,
                              const typename Write::Args& write, Index count, Index columns, f32* data,
                              Index first_column) {
  constexpr int kStep = kWarpSize / S::kColumnsInWarp;
  constexpr int kBatch = 8;
  const int lane = threadIdx.x % kWarpSize;
  const Index column = first_column + lane % S::kColumnsInWarp;
  for (Index start = 0; start < count; start += kBatch * kStep) {
    Index places[kBatch];
    typename Update::Value values[kBatch];
    KILN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const Index number = least(start + i * kStep + lane / S::kColumnsInWarp, count - 1);
      places[i] = Index(evaluate<Target>(targets, number, least(column, columns - 1)));
      values[i] = evaluate<Update>(updates, number, least(column, columns - 1));
    }
    KILN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const bool inside = start + i * kStep + lane / S::kColumnsInWarp < count && column < columns;
      const u32 rivals = __match_any_sync(kAllLanes, inside ? places[i] : Index{-1});
      if constexpr (S::kAdds) {
        const int own_turn = inside ? __popc(rivals & ((1u << lane) - 1)) : -1;
        for (int turn = 0; __any_sync(kAllLanes, own_turn >= turn); ++turn) {
          if (own_turn == turn) atomicAdd(data + places[i], values[i]);
          __syncwarp();
        }
      } else {
        if (inside && rivals >> lane == 1) emit<Write, typename Update::Value>(write, {values[i]}, places[i]);
        __syncwarp();
      }
    }
  }
}

/// For many columns with targets of their own, over [update, column]. Target gives a position in `data`, for
/// which Write is the program.
template <class S, class Target, class Update, class Write, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    scatter_columns(const typename Target::Args targets, const typename Update::Args updates,
                    const typename Write::Args write, const Index count, const Index columns, f32* data) {
  constexpr int kColumnsInBlock = S::kThreads / kWarpSize * S::kColumnsInWarp;
  take_turn();
  for (Index column = blockIdx.x * kColumnsInBlock + threadIdx.x / kWarpSize * S::kColumnsInWarp;
       column < columns; column += gridDim.x * kColumnsInBlock) {
    scatter_down<S, Target, Update, Write>(targets, updates, write, count, columns, data, column);
  }
}

}  // namespace kiln::device
