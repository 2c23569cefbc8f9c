// Scattering with the result that doing the updates one by one would give. Target and Update are programs
// over the updates: where each goes, and its value. Old reads the data at a target, and Write stores there.
#pragma once

#include "backends/cuda/kernels/sort.cuh"
#include "backends/cuda/kernels/statistics.cuh"

namespace kiln::device {

template <class S>
KILN_INLINE typename S::Index update_number() {
  return typename S::Index(blockIdx.x) * S::kThreads + threadIdx.x;
}

/// Leaves at each target the number of the last update that goes there. It runs twice: first to clear them.
template <class S, class Target, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    claim_targets(const typename Target::Args targets, const Index count, Index* claims, const i32 clear) {
  const Index number = update_number<S>();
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
                    const typename Write::Args write, const Index count, Index* claims) {
  const Index number = update_number<S>();
  take_turn();
  if (number >= count) return;
  const auto target = Index(evaluate<Target>(targets, Index{0}, number));
  if (claims[target] == number)
    emit<Write, typename Update::Value>(write, {evaluate<Update>(updates, number)}, target);
}

/// The updates are sorted by target. The thread of a target's first one combines them all.
template <class S, class Old, class Update, class Write, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    combine_sorted(const typename Old::Args old, const typename Update::Args updates,
                   const typename Write::Args write, const Index count, SortItem<S>* sorted) {
  using Value = typename Update::Value;
  Index rank = update_number<S>();
  take_turn();
  if (rank >= count || (rank > 0 && sorted[rank - 1].key == sorted[rank].key)) return;
  const auto key = sorted[rank].key;
  const auto target = Index(key);
  Value value = evaluate<Old>(old, target);
  for (; rank < count && sorted[rank].key == key; ++rank) {
    value = Fold<Value, S::kCombiner>::combine(value, evaluate<Update>(updates, sorted[rank].position));
  }
  emit<Write, Value>(write, {value}, target);
}

}  // namespace kiln::device
