// Attention in f32 with a warp for each query, whose lanes share out the elements of a head.
#pragma once

#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

struct PlainAttentionShape {
  i64 rows, heads, heads_per_key_head, queries, keys;
  float scale;
};

template <class Config, class Q, class K, class V, class Bias, class Epilogue>
__global__ void __launch_bounds__(Config::kThreads)
    attention_plain(const PlainAttentionShape shape, const typename Q::Args q, const typename K::Args k,
                    const typename V::Args v, const typename Bias::Args bias,
                    const typename Epilogue::Args args) {
  take_turn();
  const i64 lane = threadIdx.x % kWarpSize;
  const i64 row = (i64{blockIdx.x} * Config::kThreads + threadIdx.x) / kWarpSize;
  if (row >= shape.rows) return;
  const i64 query = row % shape.queries;
  const i64 head = row / shape.queries % shape.heads;
  const i64 batch = row / shape.queries / shape.heads;
  const i64 key_head = head / shape.heads_per_key_head;
  const auto for_own_elements = [&](int size, auto visit) {
    KILN_UNROLL
    for (int i = 0; i < ceil_div(size, kWarpSize); ++i) {
      if (i * kWarpSize + lane < size) visit(i, i * kWarpSize + lane);
    }
  };

  float outputs[ceil_div(Config::kValueSize, kWarpSize)][1] = {};
  float peak = minus_infinity();
  float total = 0;
  for (i64 key = 0; key < shape.keys; ++key) {
    float score = 0;
    for_own_elements(Config::kHeadSize, [&](int, i64 at) {
      score += evaluate<Q>(q, batch, head, query, at) * evaluate<K>(k, batch, key_head, key, at);
    });
    score = sum_over_lanes<kWarpSize>(score) * shape.scale;
    if constexpr (Config::kHasBias) score += float(evaluate<Bias>(bias, batch, head, query, key));

    const float old_peak = peak;
    peak = fmaxf(peak, score);
    const float base = peak == minus_infinity() ? 0 : peak;
    const float shrink = expf(old_peak - base);
    const float weight = expf(score - base);
    total = total * shrink + weight;
    for_own_elements(Config::kValueSize, [&](int i, i64 at) {
      outputs[i][0] = outputs[i][0] * shrink + weight * evaluate<V>(v, batch, key_head, key, at);
    });
  }

  const bool empty = shape.keys == 0 || (Config::kZeroMaskedRows && total == 0);
  for_own_elements(Config::kValueSize, [&](int i, i64 at) {
    outputs[i][0] *= empty ? 0 : 1 / total;
    emit<Epilogue>(args, outputs[i], batch, head, query, at);
  });
}

}  // namespace kiln::device
