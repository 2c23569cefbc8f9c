// Attention over parts of the keys, and joining the parts: those of a block's groups of warps in shared
// memory, and those of several blocks in the workspace.
#pragma once

#include "backends/cuda/kernels/attention_softmax.cuh"
#include "backends/cuda/kernels/shared_memory.cuh"

namespace kiln::device {

/// Eight outputs of a row for some of the keys, not yet divided by the total of their weights.
template <class T>
struct alignas(16) OutputPart {
  float sums[8];
  float peak, total;

  /// What brings it to the level of a higher peak.
  KILN_INLINE float weight_under(float higher, float scale) const {
    return fast::exp2((peak - RunningSoftmax<T>::level(higher)) * RunningSoftmax<T>::unit(scale));
  }

  /// For a part that has all the keys.
  template <class Epilogue>
  KILN_INLINE void finish(const typename Epilogue::Args& args, QueryPlace place, int column) const {
    const float share = RunningSoftmax<T>::share(total);
    float results[8];
    KILN_UNROLL
    for (int i = 0; i < 8; ++i) results[i] = sums[i] * share;
    emit<Epilogue>(args, results, place.batch, place.head, place.query, column);
  }
};

/// Gathers what each group of keys gave in shared memory, as rows of outputs followed by the peak and total.
template <class T>
struct OutputRows {
  static constexpr int kPitch = (T::kValueWidth + 8) * 4;
  u32 memory;

  KILN_INLINE u32 place(int group, int row, int column) const {
    return memory + (group * T::kRows + row) * kPitch + column * 4;
  }

  KILN_INLINE void write(int group, int row, int half, const typename T::Outputs& outputs,
                         RunningSoftmax<T> softmax) const {
    const int quad_lane = threadIdx.x % 4;
    KILN_UNROLL
    for (int j = 0; j < T::kValueWidth / 8; ++j) {
      store_shared(place(group, row, 8 * j + 2 * quad_lane),
                   float2{outputs[4 * j + 2 * half], outputs[4 * j + 2 * half + 1]});
    }
    softmax.total = sum_over_lanes<4>(softmax.total);
    if (quad_lane == 0) store_shared(place(group, row, T::kValueWidth), float2{softmax.peak, softmax.total});
  }

  KILN_INLINE OutputPart<T> read(int row, int column, float scale) const {
    float2 peaks_and_totals[T::kKeyGroups];
    OutputPart<T> joined{{}, minus_infinity(), 0};
    KILN_UNROLL
    for (int group = 0; group < T::kKeyGroups; ++group) {
      peaks_and_totals[group] = load_shared<float2>(place(group, row, T::kValueWidth));
      joined.peak = fmaxf(joined.peak, peaks_and_totals[group].x);
    }
    KILN_UNROLL
    for (int group = 0; group < T::kKeyGroups; ++group) {
      const OutputPart<T> own{{}, peaks_and_totals[group].x, peaks_and_totals[group].y};
      const float weight = T::kKeyGroups == 1 ? 1 : own.weight_under(joined.peak, scale);
      const auto sums = load_shared<Vector<float, 8>>(place(group, row, column));
      joined.total += weight * own.total;
      KILN_UNROLL
      for (int i = 0; i < 8; ++i) joined.sums[i] += weight * sums[i];
    }
    return joined;
  }
};

struct PartedRows {
  Divisor heads, queries;
  i32 runs, parts;
  float scale;
};

/// The workspace holds OutputParts by batch, head, query, run of eight outputs and part. A warp takes a run,
/// with a part in each lane.
template <class T, class Epilogue>
__global__ void __launch_bounds__(T::kThreads)
    join_attention_parts(const __grid_constant__ typename Epilogue::Args args, const OutputPart<T>* parts,
                         const PartedRows rows) {
  constexpr int kRunsPerRow = ceil_div(T::kValueSize, 8);
  const int run = blockIdx.x * (T::kThreads / kWarpSize) + threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  take_turn();
  if (run >= rows.runs) return;

  OutputPart<T> part{{}, minus_infinity(), 0};
  if (lane < rows.parts) part = parts[i64{run} * rows.parts + lane];
  float peak = part.peak;
  KILN_UNROLL
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, distance));
  const float weight = part.weight_under(peak, rows.scale);
  part.total = sum_over_lanes<kWarpSize>(weight * part.total);
  KILN_UNROLL
  for (float& sum : part.sums) sum = sum_over_lanes<kWarpSize>(weight * sum);

  const int head = run / kRunsPerRow / rows.queries;
  const QueryPlace place{head / rows.heads, head % rows.heads, run / kRunsPerRow % rows.queries};
  if (lane == 0) part.template finish<Epilogue>(args, place, run % kRunsPerRow * 8);
}

}  // namespace kiln::device
