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

/// A thread has so many loads in flight.
inline constexpr int kScatterBatch = 8;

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

// For many columns with targets of their own, whose program is over [update, column].

/// A block makes S::kTogether whole columns of the result. It first notes, in shared memory, the last update
/// that goes to each of their elements.
template <class S, class Target, class Old, class Update, class Write>
__global__ void __launch_bounds__(S::kThreads)
    replace_in_columns(const typename Target::Args targets, const typename Old::Args old,
                       const typename Update::Args updates, const typename Write::Args write, const i32 count,
                       const i32 columns, const i32 rows) {
  using Value = typename Update::Value;
  constexpr int kStep = S::kThreads / S::kTogether;
  extern __shared__ int all_claims[];
  int* const claims = all_claims + threadIdx.x % S::kTogether;
  const i32 column = blockIdx.x * S::kTogether + threadIdx.x % S::kTogether;
  const i32 first = threadIdx.x / S::kTogether;
  for (i32 row = first; row < rows; row += kStep) claims[row * S::kTogether] = -1;
  take_turn();
  __syncthreads();
  if (column < columns) {
#pragma unroll 4
    for (i32 number = first; number < count; number += kStep)
      atomicMax(claims + evaluate<Target>(targets, number, column) * S::kTogether, number);
  }
  __syncthreads();
  if (column >= columns) return;
  for (i32 start = first; start < rows; start += kScatterBatch * kStep) {
    Value values[kScatterBatch];
    KILN_UNROLL
    for (int i = 0; i < kScatterBatch; ++i) {
      const i32 row = least(start + i * kStep, rows - 1);
      const int number = claims[row * S::kTogether];
      values[i] =
          number < 0 ? Value(evaluate<Old>(old, row, column)) : evaluate<Update>(updates, number, column);
    }
    KILN_UNROLL
    for (int i = 0; i < kScatterBatch; ++i) {
      if (start + i * kStep < rows) emit<Write, Value>(write, {values[i]}, start + i * kStep, column);
    }
  }
}

/// A warp goes down S::kTogether columns. Nobody else writes there, and lanes with one target take turns, so
/// the order is fixed: the sums are atomic only so that nothing waits for them. Target gives a position in
/// `data`.
template <class S, class Target, class Update>
__global__ void __launch_bounds__(S::kThreads)
    add_to_columns(const typename Target::Args targets, const typename Update::Args updates, const i32 count,
                   const i32 columns, f32* data) {
  constexpr int kStep = kWarpSize / S::kTogether;
  const int lane = threadIdx.x % kWarpSize;
  const i32 column =
      (blockIdx.x * (S::kThreads / kWarpSize) + threadIdx.x / kWarpSize) * S::kTogether + lane % S::kTogether;
  take_turn();
  for (i32 start = 0; start < count; start += kScatterBatch * kStep) {
    // All are fetched first: no load can pass the report of a bad index.
    const i32 readable_column = least(column, columns - 1);
    const auto number = [&](int i) { return least(start + i * kStep + lane / S::kTogether, count - 1); };
    typename Target::Loaded loaded[kScatterBatch];
    typename Update::Loaded loaded_values[kScatterBatch];
    KILN_UNROLL
    for (int i = 0; i < kScatterBatch; ++i) {
      loaded[i] = Target::fetch(targets, number(i), readable_column);
      loaded_values[i] = Update::fetch(updates, number(i), readable_column);
    }
    KILN_UNROLL
    for (int i = 0; i < kScatterBatch; ++i) {
      typename Target::Value place[1];
      typename Update::Value value[1];
      Target::value(targets, loaded[i], number(i), readable_column, place);
      Update::value(updates, loaded_values[i], number(i), readable_column, value);
      const bool inside = start + i * kStep + lane / S::kTogether < count && column < columns;
      const u32 rivals = __match_any_sync(kAllLanes, inside ? i32(place[0]) : -1);
      const int own_turn = inside ? __popc(rivals & ((1u << lane) - 1)) : -1;
      for (int turn = 0; __any_sync(kAllLanes, own_turn >= turn); ++turn) {
        if (own_turn == turn) atomicAdd(data + place[0], value[0]);
        __syncwarp();
      }
    }
  }
}

}  // namespace kiln::device
