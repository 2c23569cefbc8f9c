// Products of up to 16 rows and coded weights, where nearly all the time goes to reading those. Both operands
// go straight from global memory to registers. A block takes a few columns; its warps take steps of 64 along
// k in turn, and add up their sums at the end.
//
// Every block reads all the rows, which at 16 of them is more than it reads of the weights. With T::kSplit, a
// cluster of two takes twice the columns, and each of its blocks half of k.
//
// A lane loads eight neighbouring elements of a row at once, where tensor cores expect pairs that lie apart.
// The weights are packed with k in the same order.
#pragma once

#include "backends/cuda/kernels/cluster.cuh"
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

  /// From element `first` along k. What lies past an end is zeros, and costs no traffic.
  static KILN_INLINE StreamedRows at(const typename T::Element* a, const StreamedShape& shape, int first) {
    StreamedRows rows;
    KILN_UNROLL
    for (int i = 0; i < T::kRows / 4; ++i) {
      const int row = blockIdx.y * T::kRows + i / 2 * 8 + threadIdx.x % kWarpSize / 4;
      const int k = first + i % 2 * 32 + threadIdx.x % 4 * 8;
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

/// A warp's sums over every T::kWarpsDeep-th of the steps, from number `turn` on. It holds the weights of its
/// next T::kAhead steps, the first before earlier kernels have ended.
template <class T>
class StreamedWarp {
 public:
  KILN_INLINE StreamedWarp(const u8* weights, const StreamedShape& shape, StepRange steps, int turn,
                           int column)
      : weights_(weights + column * T::kColumnBytes), shape_(shape), steps_(steps), turn_(turn) {
    KILN_UNROLL
    for (int i = 0; i < T::kAhead; ++i) codes_[i] = codes_at(turn + i * T::kWarpsDeep);
  }

  KILN_INLINE void multiply(float (&sums)[T::kSumBlocks][T::kRows / 2], const typename T::Element* a) {
    static_assert(T::kAhead % 2 == 0);
    StreamedRows<T> rows[2] = {rows_at(a, turn_), rows_at(a, turn_ + T::kWarpsDeep)};
#pragma unroll 1
    for (int first = turn_; first < steps_.count; first += T::kAhead * T::kWarpsDeep) {
      KILN_UNROLL
      for (int i = 0; i < T::kAhead; ++i) {
        const int turn = first + i * T::kWarpsDeep;
        if (turn >= steps_.count) break;
        multiply_step<T>(sums, codes_[i], rows[i % 2]);
        rows[i % 2] = rows_at(a, turn + 2 * T::kWarpsDeep);
        const int next = turn + T::kAhead * T::kWarpsDeep;
        if (next < steps_.count) codes_[i] = codes_at(next);
      }
    }
  }

 private:
  KILN_INLINE StreamedRows<T> rows_at(const typename T::Element* a, int turn) const {
    return StreamedRows<T>::at(a, shape_, turn < steps_.count ? 64 * (steps_.first + turn) : shape_.depth);
  }
  KILN_INLINE WeightCodes<T> codes_at(int turn) const {
    const i64 step_bytes = ceil_div(shape_.n, 32) * 32 * T::kColumnBytes;
    return WeightCodes<T>::packed(weights_ + (steps_.first + least(turn, steps_.count - 1)) * step_bytes);
  }

  const u8* weights_;
  const StreamedShape& shape_;
  StepRange steps_;
  int turn_;
  WeightCodes<T> codes_[T::kAhead];
};

template <class T, class Epilogue>
__global__ void __launch_bounds__(T::kWarpsDeep* T::kSplit* kWarpSize, T::kBlocksPerSm)
    product_streamed(const typename T::Element* a, const u8* weights,
                     const __grid_constant__ StreamedShape shape,
                     const __grid_constant__ typename Epilogue::Args args) {
  constexpr int kThreads = T::kWarpsDeep * T::kSplit * kWarpSize;
  constexpr int kWarpColumns = 16 * T::kSumBlocks;
  constexpr int kColumns = T::kSplit * kWarpColumns;
  constexpr int kPairs = T::kRows * kColumns / 2;
  static_assert(Epilogue::kWidth == 2 && kPairs <= kThreads && T::kSplit <= 2);
  __shared__ __align__(
      8) float parts[T::kWarpsDeep][T::kRows][kColumns + 4];  // the 4 spreads lanes over the banks
  __shared__ float inbox[2][T::kSplit > 1 ? kPairs : 1];
  __shared__ u64 inbox_barrier;

  const int part = blockIdx.x % T::kSplit;
  const int first_column = blockIdx.x / T::kSplit * kColumns;
  const int turn = warp_index() / T::kSplit;
  const int warp_column = warp_index() % T::kSplit * kWarpColumns;
  StreamedWarp<T> warp(weights, shape, StepRange::of<T::kSplit>(part, ceil_div(shape.depth, 64)), turn,
                       first_column + warp_column);
  const Barrier received{u32(__cvta_generic_to_shared(&inbox_barrier))};
  if constexpr (T::kSplit > 1) {
    if (threadIdx.x == 0 && part == 0) received.init(1);
    arrive_in_cluster();
  }
  if (blockIdx.y == 0) shape.upcoming.prefetch_in_bulk(kThreads);
  take_turn();

  const int own_row = threadIdx.x % kPairs / (kColumns / 2);
  const int own_column = threadIdx.x % (kColumns / 2) * 2;
  const int row = blockIdx.y * T::kRows + own_row;
  const int column = first_column + own_column;
  const auto loaded = Epilogue::fetch(args, 0, least(row, shape.m - 1), least(column, (shape.n - 1) & -2));
  float sums[T::kSumBlocks][T::kRows / 2] = {};
  warp.multiply(sums, a);

  const int lane = threadIdx.x % kWarpSize;
  KILN_UNROLL
  for (int block = 0; block < T::kSumBlocks; ++block) {
    KILN_UNROLL
    for (int i = 0; i < T::kRows / 2; ++i)
      parts[turn][i / 4 * 8 + lane % 4 * 2 + i % 2][warp_column + 16 * block + i / 2 % 2 * 8 + lane / 4] =
          sums[block][i];
  }
  if constexpr (T::kSplit > 1) wait_for_cluster();
  __syncthreads();
  if (threadIdx.x >= kPairs) return;
  float totals[2] = {};
  KILN_UNROLL
  for (const auto& warp_sums : parts) {
    const auto pair = *reinterpret_cast<const Vector<float, 2>*>(&warp_sums[own_row][own_column]);
    totals[0] += pair[0];
    totals[1] += pair[1];
  }
  if constexpr (T::kSplit > 1) {
    if (part == 0 && threadIdx.x == 0) received.arrive_expecting(sizeof(inbox));
    if (part == 0) received.wait<kWithinCluster>(0);
    KILN_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (part == 0) {
        totals[i] += inbox[i][threadIdx.x];
      } else {
        send_to_block(0, u32(__cvta_generic_to_shared(&inbox[i][threadIdx.x])), totals[i], received);
      }
    }
  }
  if (part == 0 && row < shape.m && column < shape.n) Epilogue::finish(args, loaded, 0, row, column, totals);
}

}  // namespace kiln::device
