// What a norm needs to know of its lines, in one pass over them. The epilogue is over [which, line], where 0
// is the reciprocal of the deviation and 1 the mean.
#pragma once

#include "backends/cuda/kernels/lines.cuh"

namespace kiln::device {

template <class S, class E, class Statistic>
KILN_INLINE void store_moments(const typename E::Args& args, const Statistic& moments, typename S::Index line,
                               float epsilon, bool with_mean) {
  const float factor[1] = {moments.factor(epsilon)};
  const float mean[1] = {moments.mean};
  emit<E>(args, factor, 0, line);
  if (with_mean) emit<E>(args, mean, 1, line);
}

template <class S, class X, class E>
__global__ void __launch_bounds__(S::kThreads)
    moments(const typename X::Args x, const typename E::Args epilogue,
            const LineSizes<typename S::Index> sizes, const float epsilon, const i32 with_mean) {
  const Lines<S> lines{sizes};
  start_dependents();  // as in rescale
  wait_for_inputs();
  const auto statistics = lines.template gather<X>(x);
  KILN_UNROLL
  for (int i = 0; i < Lines<S>::kCount; ++i) {
    if (lines.leads() && lines.line + i < sizes.lines)
      store_moments<S, E>(epilogue, statistics[i], lines.line + i, epsilon, with_mean);
  }
}

template <class S>
struct WholeBlock {
  static constexpr int kThreads = S::kThreads, kTeamSize = S::kThreads;
  static constexpr bool kColumns = false;
};

/// After gather_parts. A block merges all parts of `group` lines, and gives each of them the result.
template <class S, class E>
__global__ void __launch_bounds__(S::kThreads)
    moments_of_groups(const typename E::Args epilogue, const LineSizes<typename S::Index> sizes,
                      const typename Lines<S>::Statistics* parts, const i32 group, const float epsilon,
                      const i32 with_mean) {
  using Statistic = typename Lines<S>::Statistic;
  constexpr int kCount = Lines<S>::kCount;
  const typename S::Index first = typename S::Index(blockIdx.x) * group;
  take_turn();
  Statistic merged = Statistic::none();
  for (int i = threadIdx.x; i < group * int(sizes.parts); i += S::kThreads) {
    const typename S::Index line = first + i % group;
    merged = Statistic::merge(merged, parts[i64{line / kCount} * sizes.parts + i / group][line % kCount]);
  }
  merged =
      Team<WholeBlock<S>>::merged(merged, [](Statistic a, Statistic b) { return Statistic::merge(a, b); });
  for (int i = threadIdx.x; i < group; i += S::kThreads)
    store_moments<S, E>(epilogue, merged, first + i, epsilon, with_mean);
}

}  // namespace kiln::device
