// Products of a few rows with weights packed as [column, k]. Config::kLanes lanes share a column, and each
// holds its first pieces of it in registers before the kernels before this one have finished.
#pragma once

#include "backends/cuda/kernels/product_tiles.cuh"
#include "backends/cuda/kernels/row_spread.cuh"

namespace kiln::device {

struct FewRowsShape {
  i32 m, n, depth;
  i32 passes;  ///< over a column, each of kLanes * kPieces pieces
  float epsilon;
  UpcomingWeights upcoming;
};

template <class Config, class Rows, class Epilogue>
__global__ void __launch_bounds__(Config::kThreads)
    product_few_rows(const typename Config::Element* weights, const FewRowsShape shape,
                     const __grid_constant__ typename Rows::Args rows_args,
                     const __grid_constant__ typename Epilogue::Args args) {
  constexpr int kWidth = Rows::kWidth;
  constexpr int kStride = Config::kLanes * kWidth;
  constexpr int kPassDepth = Config::kPieces * kStride;
  const int thread = blockIdx.x * Config::kThreads + threadIdx.x;
  const int lane = threadIdx.x % Config::kLanes;
  // Spare lanes repeat the last column and row, so that whole warps reach the shuffles.
  const int column = least(thread / Config::kLanes, shape.n - 1);
  const auto row = [&](int i) { return least<int>(blockIdx.y * Config::kRows + i, shape.m - 1); };

  weights += i64{column} * shape.passes * kPassDepth + lane * kWidth;
  Vector<typename Config::Element, kWidth> pieces[Config::kPieces];
  const auto load_pieces = [&](int pass) {
    KILN_UNROLL
    for (int p = 0; p < Config::kPieces; ++p)
      pieces[p] = load<kWidth>(weights + pass * kPassDepth + p * kStride);
  };
  load_pieces(0);
  if (blockIdx.y == 0) shape.upcoming.prefetch(Config::kThreads);
  take_turn();
  typename Epilogue::Loaded loaded[Config::kRows];
  KILN_UNROLL
  for (int i = 0; i < Config::kRows; ++i) loaded[i] = Epilogue::fetch(args, 0, row(i), column);

  float sums[Config::kRows][1] = {};
  float totals[Config::kRows] = {};
  float squares[Config::kRows] = {};
  for (int pass = 0; pass < shape.passes; ++pass) {
    if (pass > 0) load_pieces(pass);
    KILN_UNROLL
    for (int p = 0; p < Config::kPieces; ++p) {
      const int k = pass * kPassDepth + p * kStride + lane * kWidth;
      const int inside = least(k, (shape.depth - 1) & -kWidth);
      KILN_UNROLL
      for (int i = 0; i < Config::kRows; ++i) {
        float values[kWidth];
        Rows::value(rows_args, Rows::fetch(rows_args, 0, row(i), inside), 0, row(i), inside, values);
        float sum = 0;
        KILN_UNROLL
        for (int j = 0; j < kWidth; ++j) {
          if (k + (Rows::kHasTail ? j : 0) >= shape.depth) continue;
          sum = fmaf(values[j], widen(pieces[p][j]), sum);
          totals[i] += values[j];
          squares[i] += values[j] * values[j];
        }
        sums[i][0] += sum;
      }
    }
  }

  KILN_UNROLL
  for (int i = 0; i < Config::kRows; ++i) {
    sums[i][0] = sum_over_lanes<Config::kLanes>(sums[i][0]);
    if constexpr (Config::kNormalized) {
      sums[i][0] *= normalizing_factor<Config::kCentered>(sum_over_lanes<Config::kLanes>(totals[i]),
                                                          sum_over_lanes<Config::kLanes>(squares[i]),
                                                          shape.depth, shape.epsilon);
    }
    if (thread == column * Config::kLanes && blockIdx.y * Config::kRows + i < shape.m) {
      Epilogue::finish(args, loaded[i], 0, row(i), column, sums[i]);
    }
  }
}

}  // namespace kiln::device
