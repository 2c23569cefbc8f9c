// Non-maximum suppression, by one block for each class of each image. Its threads take candidates in the
// order of their scores, and its warps then take turns to settle their own, against the boxes kept so far.
#pragma once

#include "backends/cuda/kernels/sort.cuh"
#include "backends/cuda/kernels/team.cuh"
#include "ir/box.h"

namespace kiln::device {

/// Greedy suppression among a warp's boxes. Gives the lanes that are kept, up to `room` of them.
KILN_INLINE u32 kept_lanes(const math::Box& box, bool alive, f32 overlap, int room) {
  u32 kept = 0;
  for (u32 open = __ballot_sync(kAllLanes, alive); open != 0 && room > 0; --room) {
    const int best = __ffs(open) - 1;
    const math::Box better = shuffle_words(box, [&](u32 word) { return __shfl_sync(kAllLanes, word, best); });
    kept |= 1u << best;
    open &= ~(__ballot_sync(kAllLanes, box.overlaps(better, overlap)) | 1u << best);
  }
  return kept;
}

/// Boxes is a program over [image, box, side], and the epilogue one over [line, box]. Each line of `sorted`
/// ends with the boxes that take no part, whose keys are NaN.
template <class S, class Boxes, class Limit, class Overlap, class E, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    suppress(const typename Boxes::Args boxes, const typename Limit::Args limits,
             const typename Overlap::Args overlaps, const typename E::Args epilogue, const Index count,
             const DivisorOf<Index> classes, SortItem<S>* sorted, math::Box* kept_boxes) {
  constexpr int kWarps = S::kThreads / kWarpSize;
  __shared__ Index kept_after[kWarps];
  const Index line = blockIdx.x;
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  sorted += line * count;
  kept_boxes += line * count;
  take_turn();
  const auto limit = Index(least<i64>(greatest<i64>(evaluate<Limit>(limits, Index{0}), 0), count));
  const f32 overlap = evaluate<Overlap>(overlaps, Index{0});
  const auto takes_part = [&](Index rank) { return rank < count && sorted[rank].key != ~typename S::Key{0}; };

  Index kept = 0;
  for (Index start = 0; start < count; start += S::kThreads) {
    const Index rank = start + threadIdx.x;
    const Index position = rank < count ? sorted[rank].position : 0;
    bool alive = kept < limit && takes_part(rank);
    math::Box box{};
    if (alive) {
      const auto side = [&](Index which) {
        return evaluate<Boxes>(boxes, quotient(line, classes), position, which);
      };
      box = {{side(0), side(1)}, {side(2), side(3)}};
    }

    i64 place = -1;
    Index compared = 0;
    const int turns = ceil_div(__syncthreads_count(alive), kWarpSize);
    for (int turn = 0; turn < turns && kept < limit; ++turn) {
      if (warp >= turn && alive) {
#pragma unroll 4
        for (; compared < kept; ++compared) alive &= !box.overlaps(kept_boxes[compared], overlap);
      }
      if (warp == turn) {
        const u32 lanes = kept_lanes(box, alive, overlap, int(least<Index>(limit - kept, kWarpSize)));
        if (lanes >> lane & 1) kept_boxes[place = kept + __popc(lanes & ((1u << lane) - 1))] = box;
        if (lane == 0) kept_after[turn] = kept + __popc(lanes);
      }
      __syncthreads();
      kept = kept_after[turn];
    }
    if (rank < count) emit<E, i64>(epilogue, {place}, line, position);
  }
}

}  // namespace kiln::device
