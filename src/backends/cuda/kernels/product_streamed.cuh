// Products of up to 16 rows and coded weights, where nearly all the time goes to reading those. Both operands
// go straight from global memory to registers. A block takes a few columns; its warps take steps of 64 along
// k in turn, and add up their sums at the end.
//
// A lane loads eight neighbouring elements of a row at once, where tensor cores expect pairs that lie apart.
// The weights are packed with k in the same order.
#pragma once

#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/product_swapped.cuh"

namespace kiln::device {

struct StreamedShape {
  i32 m, n;
  i32 depth;  ///< a multiple of 8
  i32 pitch;  ///< of the rows, in elements
  UpcomingWeights upcoming;
};

/// A lane's part of one step of T::kRows rows.
template <class T>
struct StreamedRows {
  Vector<u32, 4> pieces[T::kRows / 8][2];

  /// Rows past the end are zeros, and cost no traffic.
  static KILN_INLINE StreamedRows at(const typename T::Element* a, const StreamedShape& shape, int step) {
    StreamedRows rows;
    KILN_UNROLL
    for (int i = 0; i < T::kRows / 4; ++i) {
      const int row = blockIdx.y * T::kRows + i / 2 * 8 + threadIdx.x % kWarpSize / 4;
      const int k = step * 64 + i % 2 * 32 + threadIdx.x % 4 * 8;
      rows.pieces[i / 2][i % 2] = load_if<4>(row < shape.m && k < shape.depth,
                                             reinterpret_cast<const u32*>(a + (row * shape.pitch + k)));
    }
    return rows;
  }
};

template <class T>
KILN_INLINE void multiply_step(float (&sums)[T::kSumBlocks][T::kRows / 2], const WeightCodes<T>& codes,
                               const StreamedRows<T>& rows) {
  KILN_UNROLL
  for (int i = 0; i < 4 * T::kSumBlocks; ++i) {
    const int slice = i / T::kSumBlocks;
    const int block = i % T::kSumBlocks;
    u32 weights[4];
    codes.unpack(weights, block, slice);
    KILN_UNROLL
    for (int eight = 0; eight < T::kRows / 8; ++eight) {
      const Vector<u32, 4>& piece = rows.pieces[eight][slice / 2];
      multiply_add<typename T::Element>(sums[block] + 4 * eight, weights, piece[slice % 2 * 2],
                                        piece[slice % 2 * 2 + 1]);
    }
  }
}

/// Each warp holds the weights of its next T::kAhead steps, the first before earlier kernels have ended.
template <class T, class Epilogue>
__global__ void __launch_bounds__(T::kWarps* kWarpSize, T::kBlocksPerSm)
    product_streamed(const typename T::Element* a, const u8* weights,
                     const __grid_constant__ StreamedShape shape,
                     const __grid_constant__ typename Epilogue::Args args) {
  constexpr int kThreads = T::kWarps * kWarpSize;
  constexpr int kColumns = 16 * T::kSumBlocks;
  constexpr int kPairs = T::kRows * kColumns / 2;
  static_assert(Epilogue::kWidth == 2 && kPairs <= kThreads && T::kAhead % 2 == 0);
  __shared__ __align__(
      8) float parts[T::kWarps][T::kRows][kColumns + 4];  // the 4 spreads lanes over the banks

  const int warp = warp_index();
  const int steps = ceil_div(shape.depth, 64);
  // Blocks start at different steps, or all would ask one part of the L2 cache for the same rows.
  const int start = T::kRotates ? blockIdx.x * 5 % steps : 0;
  const auto rotated = [&](int turn) {
    return turn >= steps ? steps : turn + start - (turn + start < steps ? 0 : steps);
  };
  const auto rows_at = [&](int turn) { return StreamedRows<T>::at(a, shape, rotated(turn)); };
  const auto codes_at = [&](int turn) {
    const i64 column =
        i64{least(rotated(turn), steps - 1)} * (ceil_div(shape.n, 32) * 32) + blockIdx.x * kColumns;
    return WeightCodes<T>::packed(weights + column * T::kColumnBytes);
  };
  WeightCodes<T> codes[T::kAhead];
  KILN_UNROLL
  for (int i = 0; i < T::kAhead; ++i) codes[i] = codes_at(warp + i * T::kWarps);
  if (blockIdx.y == 0)
    T::kBulk ? shape.upcoming.prefetch_in_bulk(kThreads) : shape.upcoming.prefetch(kThreads);
  take_turn();

  StreamedRows<T> rows[2] = {rows_at(warp), rows_at(warp + T::kWarps)};
  const int own_row = threadIdx.x % kPairs / (kColumns / 2);
  const int own_column = threadIdx.x % (kColumns / 2) * 2;
  const int row = blockIdx.y * T::kRows + own_row;
  const int column = blockIdx.x * kColumns + own_column;
  const auto loaded = Epilogue::fetch(args, 0, least(row, shape.m - 1), least(column, (shape.n - 1) & -2));

  float sums[T::kSumBlocks][T::kRows / 2] = {};
#pragma unroll 1
  for (int first = warp; first < steps; first += T::kAhead * T::kWarps) {
    KILN_UNROLL
    for (int i = 0; i < T::kAhead; ++i) {
      const int step = first + i * T::kWarps;
      if (step >= steps) break;
      multiply_step<T>(sums, codes[i], rows[i % 2]);
      rows[i % 2] = rows_at(step + 2 * T::kWarps);
      if (step + T::kAhead * T::kWarps < steps) codes[i] = codes_at(step + T::kAhead * T::kWarps);
    }
  }

  const int lane = threadIdx.x % kWarpSize;
  KILN_UNROLL
  for (int block = 0; block < T::kSumBlocks; ++block) {
    KILN_UNROLL
    for (int i = 0; i < T::kRows / 2; ++i)
      parts[warp][i / 4 * 8 + lane % 4 * 2 + i % 2][16 * block + i / 2 % 2 * 8 + lane / 4] = sums[block][i];
  }
  __syncthreads();
  if (threadIdx.x >= kPairs || row >= shape.m || column >= shape.n) return;
  float totals[2] = {};
  KILN_UNROLL
  for (int part = 0; part < T::kWarps; ++part) {
    const auto pair = *reinterpret_cast<const Vector<float, 2>*>(&parts[part][own_row][own_column]);
    totals[0] += pair[0];
    totals[1] += pair[1];
  }
  Epilogue::finish(args, loaded, 0, row, column, totals);
}

}  // namespace kiln::device
