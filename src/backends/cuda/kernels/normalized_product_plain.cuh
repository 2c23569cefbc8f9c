// The product of normalised rows and weights, in f32. A warp takes 32 columns of one row.
#pragma once

#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

struct PlainProductShape {
  i64 m, n, depth;
  float epsilon;
};

template <class Config, class A, class B, class Epilogue>
__global__ void __launch_bounds__(Config::kThreads)
    normalized_product_plain(const typename A::Args a, const typename B::Args b,
                             const typename Epilogue::Args args, const PlainProductShape shape) {
  take_turn();
  const i64 lane = threadIdx.x % kWarpSize;
  const i64 warp = (i64{blockIdx.x} * Config::kThreads + threadIdx.x) / kWarpSize;
  const i64 row = warp / ceil_div<i64>(shape.n, kWarpSize);
  const i64 column = warp % ceil_div<i64>(shape.n, kWarpSize) * kWarpSize + lane;
  if (row >= shape.m) return;
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (i64 k = lane; k < shape.depth; k += kWarpSize) sum += term(evaluate<A>(a, row, k));
    return sum_over_lanes<kWarpSize>(sum) / float(shape.depth);
  };
  const float mean = Config::kCentered ? mean_of([](float x) { return x; }) : 0;
  const float variance = mean_of([&](float x) { return (x - mean) * (x - mean); });
  if (column >= shape.n) return;

  float sum[1] = {};
  for (i64 k = 0; k < shape.depth; ++k) sum[0] += evaluate<A>(a, row, k) * evaluate<B>(b, k, column);
  sum[0] *= rsqrtf(variance + shape.epsilon);
  emit<Epilogue>(args, sum, row, column);
}

}  // namespace kiln::device
