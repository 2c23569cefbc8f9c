// Reductions, softmax and normalisation. The operand is a program over [line, position], and a team takes a
// line. Vectors run along the line; or with S::kColumns across lines, and then a team takes several. Few long
// lines are split into parts along the grid's y axis, and a second kernel merges the parts' statistics in a
// fixed order.
#pragma once

#include "backends/cuda/kernels/statistics.cuh"
#include "backends/cuda/kernels/team.cuh"

namespace kiln::device {

template <class Index>
struct LineSizes {
  Index lines, length, parts, part_length;
};

/// A thread's share of the work.
template <class S>
struct Lines {
  using Index = typename S::Index;
  using Value = typename S::Value;
  using Statistic = StatisticOf<S>;
  using Members = Team<S>;
  static constexpr int kCount = S::kColumns ? S::kWidth : 1;
  static constexpr int kPositionsInVector = S::kColumns ? 1 : S::kWidth;
  static constexpr int kVectorStep = Members::kSize * kPositionsInVector;
  static constexpr int kBatchLength = S::kVectors * kVectorStep;
  using Statistics = Array<Statistic, kCount>;

  const LineSizes<Index>& sizes;
  Index wanted_line = (Index(last_block_first()) * Members::kTeams + Members::number()) * kCount;
  bool active = wanted_line < sizes.lines;
  Index line = active ? wanted_line : 0;  ///< a team without work repeats some, and stores nothing
  Index begin = Index(blockIdx.y) * sizes.part_length;
  Index end = least(begin + sizes.part_length, sizes.length);

  /// S::kVectors vectors of each member, from position `start`.
  struct Batch {
    Index start;
    Value values[kCount][S::kVectors * kPositionsInVector];
    bool valid[S::kVectors * kPositionsInVector];

    KILN_INLINE Index position(int v) const {
      return start + v * kVectorStep + Members::member() * kPositionsInVector;
    }
    KILN_INLINE Value& at(int v, int lane) {
      return S::kColumns ? values[lane][v] : values[0][v * S::kWidth + lane];
    }
  };

  /// Loads need no branch if those past the end go to the batch's start.
  KILN_INLINE Index readable(const Batch& batch, int v) const {
    return batch.position(v) < end ? batch.position(v) : batch.start;
  }

  template <class X>
  KILN_INLINE Batch read(const typename X::Args& args, Index start) const {
    Batch batch{start};
    typename X::Loaded loaded[S::kVectors];
    KILN_UNROLL
    for (int v = 0; v < S::kVectors; ++v) loaded[v] = X::fetch(args, line, readable(batch, v));
    KILN_UNROLL
    for (int v = 0; v < S::kVectors; ++v) {
      Value lanes[S::kWidth];
      X::value(args, loaded[v], line, readable(batch, v), lanes);
      KILN_UNROLL
      for (int lane = 0; lane < S::kWidth; ++lane) batch.at(v, lane) = lanes[lane];
      KILN_UNROLL
      for (int i = 0; i < kPositionsInVector; ++i) {
        batch.valid[v * kPositionsInVector + i] = batch.position(v) + (X::kHasTail ? i : 0) < end;
      }
    }
    return batch;
  }

  static KILN_INLINE Statistics none() {
    Statistics result;
    KILN_UNROLL
    for (int i = 0; i < kCount; ++i) result[i] = Statistic::none();
    return result;
  }

  static KILN_INLINE Statistics merge(Statistics a, const Statistics& b) {
    KILN_UNROLL
    for (int i = 0; i < kCount; ++i) a[i] = Statistic::merge(a[i], b[i]);
    return a;
  }

  static KILN_INLINE Statistics of_team(const Statistics& own) {
    return Members::merged(own, [](const Statistics& a, const Statistics& b) { return merge(a, b); });
  }

  /// Of the block's part of the lines.
  template <class X>
  KILN_INLINE Statistics gather(const typename X::Args& args) const {
    Statistics result = none();
#pragma unroll 1
    for (Index start = begin; start < end; start += kBatchLength) {
      const Batch batch = read<X>(args, start);
      int count = 0;
      KILN_UNROLL
      for (int i = 0; i < S::kVectors * kPositionsInVector; ++i) count += batch.valid[i];
      KILN_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const auto alone = [](Value value, auto /*merge*/) { return value; };
        result[i] = Statistic::merge(result[i], Statistic::of(batch.values[i], batch.valid, count, alone));
      }
    }
    return of_team(result);
  }

  KILN_INLINE i64 place_of(Index part) const { return i64{line / kCount} * sizes.parts + part; }

  /// Of the first `count` parts.
  KILN_INLINE Statistics merge_parts(const Statistics* parts, Index count) const {
    Statistics result = none();
    for (Index part = Members::member(); part < count; part += Members::kSize)
      result = merge(result, parts[place_of(part)]);
    return of_team(result);
  }

  KILN_INLINE bool leads() const { return active && Members::member() == 0; }

  /// The epilogue is over [line].
  template <class E>
  KILN_INLINE void store_folds(const typename E::Args& args, const Statistics& folds) const {
    Value values[kCount];
    KILN_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = folds[i].value;
    if (leads()) emit<E>(args, values, line);
  }

  template <class E>
  KILN_INLINE void store_rescaled(const typename E::Args& args, const typename E::Loaded& loaded,
                                  Batch& batch, int v, const Statistics& statistics,
                                  const Value (&factors)[kCount]) const {
    Value lanes[S::kWidth];
    KILN_UNROLL
    for (int lane = 0; lane < S::kWidth; ++lane) {
      lanes[lane] = statistics[lane % kCount].unscaled(batch.at(v, lane)) * factors[lane % kCount];
    }
    if (active && batch.position(v) < end) E::finish(args, loaded, line, batch.position(v), lanes);
  }
};

template <class S, class X, class E>
__global__ void __launch_bounds__(S::kThreads)
    reduce(const typename X::Args x, const typename E::Args epilogue,
           const LineSizes<typename S::Index> sizes) {
  const Lines<S> lines{sizes};
  take_turn();
  lines.template store_folds<E>(epilogue, lines.template gather<X>(x));
}

template <class S, class X>
__global__ void __launch_bounds__(S::kThreads)
    gather_parts(const typename X::Args x, const LineSizes<typename S::Index> sizes,
                 typename Lines<S>::Statistics* parts) {
  const Lines<S> lines{sizes};
  take_turn();
  const auto statistics = lines.template gather<X>(x);
  if (lines.leads()) parts[lines.place_of(blockIdx.y)] = statistics;
}

template <class S, class E>
__global__ void __launch_bounds__(S::kThreads)
    reduce_parts(const typename E::Args epilogue, const LineSizes<typename S::Index> sizes,
                 typename Lines<S>::Statistics* parts) {
  const Lines<S> lines{sizes};
  take_turn();
  lines.template store_folds<E>(epilogue, lines.merge_parts(parts, sizes.parts));
}

/// Leaves the statistics of each whole line in the place of its first part's.
template <class S>
__global__ void __launch_bounds__(S::kThreads)
    join_parts(const LineSizes<typename S::Index> sizes, typename Lines<S>::Statistics* parts) {
  const Lines<S> lines{sizes};
  take_turn();
  const auto statistics = lines.merge_parts(parts, sizes.parts);
  if (lines.leads()) parts[lines.place_of(0)] = statistics;
}

/// For lines that fit one batch, and so stay in registers.
template <class S, class X, class E>
__global__ void __launch_bounds__(S::kThreads)
    rescale(const typename X::Args x, const typename E::Args epilogue,
            const LineSizes<typename S::Index> sizes, const typename S::Value epsilon) {
  using Share = Lines<S>;
  using Value = typename S::Value;
  const Share lines{sizes};

  // Scales and shifts are fetched before all else, if there are registers for them.
  constexpr bool kFetchEarly = S::kVectors * sizeof(typename E::Loaded) <= 128;
  typename Share::Batch batch{0};
  typename E::Loaded loaded[S::kVectors];
  start_dependents();  // this kernel is too short for the next to fetch its weights during it
  if constexpr (!E::kOnlyWeights) wait_for_inputs();
  KILN_UNROLL
  for (int v = 0; kFetchEarly && v < S::kVectors; ++v)
    loaded[v] = E::fetch(epilogue, lines.line, lines.readable(batch, v));
  if constexpr (E::kOnlyWeights) wait_for_inputs();

  batch = lines.template read<X>(x, 0);
  typename Share::Statistics statistics;
  Value factors[Share::kCount];
  KILN_UNROLL
  for (int i = 0; i < Share::kCount; ++i) {
    const auto team = [](Value value, auto merge) { return Team<S>::merged(value, merge); };
    statistics[i] = Share::Statistic::of(batch.values[i], batch.valid, sizes.length, team);
    factors[i] = statistics[i].factor(epsilon);
  }
  KILN_UNROLL
  for (int v = 0; v < S::kVectors; ++v) {
    if constexpr (!kFetchEarly) loaded[v] = E::fetch(epilogue, lines.line, lines.readable(batch, v));
    lines.template store_rescaled<E>(epilogue, loaded[v], batch, v, statistics, factors);
  }
}

/// For lines of any length, after gather_parts, and after join_parts if `joined`.
template <class S, class X, class E>
__global__ void __launch_bounds__(S::kThreads)
    rescale_parts(const typename X::Args x, const typename E::Args epilogue,
                  const LineSizes<typename S::Index> sizes, typename Lines<S>::Statistics* parts,
                  const i32 joined, const typename S::Value epsilon) {
  using Share = Lines<S>;
  const Share lines{sizes};
  take_turn();
  const auto statistics = lines.merge_parts(parts, joined ? 1 : sizes.parts);
  typename S::Value factors[Share::kCount];
  KILN_UNROLL
  for (int i = 0; i < Share::kCount; ++i) factors[i] = statistics[i].factor(epsilon);

#pragma unroll 1
  for (typename S::Index start = lines.begin; start < lines.end; start += Share::kBatchLength) {
    typename Share::Batch batch{start};
    typename E::Loaded loaded[S::kVectors];
    KILN_UNROLL
    for (int v = 0; v < S::kVectors; ++v)
      loaded[v] = E::fetch(epilogue, lines.line, lines.readable(batch, v));
    batch = lines.template read<X>(x, start);
    KILN_UNROLL
    for (int v = 0; v < S::kVectors; ++v)
      lines.template store_rescaled<E>(epilogue, loaded[v], batch, v, statistics, factors);
  }
}

}  // namespace kiln::device
