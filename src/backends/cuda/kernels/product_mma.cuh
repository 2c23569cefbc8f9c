// Matrix products and convolutions with mma.sync, for sm_75 and later. A block takes one tile, or one part of
// its depth. All its threads copy, a few steps ahead, and all multiply.
#pragma once

#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/piece_copy.cuh"
#include "backends/cuda/kernels/product_gate.cuh"
#include "backends/cuda/kernels/product_results.cuh"
#include "backends/cuda/kernels/product_swapped.cuh"
#include "backends/cuda/kernels/row_spread.cuh"

namespace kiln::device {

/// Deals the pieces of kRows swizzled rows to the threads. Each thread keeps to one column of pieces.
template <class T, int kRows, int kRowBytes>
struct Pieces {
  static constexpr int kPerRow = kRowBytes / kPieceBytes;
  static constexpr int kRowsPerRound = T::kThreads / kPerRow;
  static constexpr int kRounds = ceil_div(kRows, kRowsPerRound);
  static constexpr int kElementBytes = sizeof(typename T::Element);
  static constexpr int kElements = kPieceBytes / kElementBytes;

  static KILN_INLINE int row(int round) { return round * kRowsPerRound + threadIdx.x / kPerRow; }
  static KILN_INLINE int element() { return threadIdx.x % kPerRow * kElements; }
  static KILN_INLINE bool has(int round) { return kRows % kRowsPerRound == 0 || row(round) < kRows; }
  static KILN_INLINE u32 place(int round) {
    return round * T::kThreads * kPieceBytes + swizzled<kRowBytes>(threadIdx.x * kPieceBytes);
  }
  /// The bytes of a piece that starts `remaining` elements before the end of its row.
  static KILN_INLINE int bytes(int remaining) {
    return least(greatest(remaining, 0), kElements) * kElementBytes;
  }

  PieceCopy copies[kRounds];

  KILN_INLINE void start(u32 rows, int round, const typename T::Element* from, int bytes) {
    copies[round].template start<typename T::Element>(rows + place(round), from, bytes);
  }
  KILN_INLINE void land() const {
    KILN_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if (has(round)) copies[round].land();
    }
  }
};

// Each kind of operand has a class whose start(to, step) gives what is then on its way, to be land()ed.

/// Rows that go along k. Those past the end repeat the last, since their results are dropped.
template <class T, int kRows>
class MatrixRows {
  using Own = Pieces<T, kRows, T::kRowBytes>;

 public:
  KILN_INLINE MatrixRows(const StridedMatrices& array, const ProductShape& shape, int batch, int first,
                         int end)
      : matrix_(array.matrix<typename T::Element>(batch, shape)), depth_(shape.depth) {
    KILN_UNROLL
    for (int i = 0; i < Own::kRounds; ++i) offsets_[i] = least(first + Own::row(i), end - 1) * array.pitch;
  }

  KILN_INLINE Own start(u32 to, int step) const {
    const int k = step * T::kStepDepth + Own::element();
    Own pieces;
    KILN_UNROLL
    for (int i = 0; i < Own::kRounds; ++i) {
      if (Own::has(i)) pieces.start(to, i, matrix_ + (offsets_[i] + k), Own::bytes(depth_ - k));
    }
    return pieces;
  }

 private:
  const typename T::Element* matrix_;
  int depth_, offsets_[Own::kRounds];
};

/// What one tap of a filter sees from each place.
template <class T>
class PixelRows {
  using Own = Pieces<T, T::kRows, T::kRowBytes>;
  static constexpr int kRank = T::kSpatialRank;

 public:
  KILN_INLINE PixelRows(const StridedMatrices& array, const ProductShape& shape, const Filter& filter,
                        const Tile& tile)
      : filter_(filter),
        channels_(array.matrix<typename T::Element>(tile.batch, shape)),
        depth_(shape.depth) {
    KILN_UNROLL
    for (int i = 0; i < Own::kRounds; ++i) {
      corners_[i] = filter.corner<kRank>(least(tile.row + Own::row(i), shape.m - 1));
      offsets_[i] = corners_[i].rest * array.pitch + offset_of(corners_[i]);
    }
  }

  KILN_INLINE Own start(u32 to, int step) const {
    const auto tap = filter_.tap<kRank>(step);
    const int channel = tap.rest * T::kStepDepth + Own::element();
    Own pieces;
    KILN_UNROLL
    for (int i = 0; i < Own::kRounds; ++i) {
      const bool inside = holds_for_all<kRank>([&](int axis) {
        return u32(corners_[i].along[axis] + tap.along[axis]) < u32(filter_.axes[3 - kRank + axis].size);
      });
      if (Own::has(i)) {
        pieces.start(to, i, channels_ + (offsets_[i] + offset_of(tap) + channel),
                     inside ? Own::bytes(depth_ - channel) : 0);
      }
    }
    return pieces;
  }

 private:
  KILN_INLINE int offset_of(const Filter::Point<kRank>& point) const {
    int offset = 0;
    KILN_UNROLL
    for (int axis = 0; axis < kRank; ++axis)
      offset += point.along[axis] * filter_.axes[3 - kRank + axis].pitch;
    return offset;
  }

  const Filter& filter_;
  const typename T::Element* channels_;
  int depth_, offsets_[Own::kRounds];
  Filter::Point<kRank> corners_[Own::kRounds];
};

/// A right operand whose rows go along n.
template <class T>
class Panels {
  using Own = Pieces<T, T::kColumns / T::kPanelColumns * T::kStepDepth, 128>;

 public:
  KILN_INLINE Panels(const StridedMatrices& array, const ProductShape& shape, const Tile& tile)
      : shape_(shape),
        matrix_(array.matrix<typename T::Element>(tile.batch, shape)),
        pitch_(array.pitch),
        column_(tile.column_tile * T::kColumns + Own::element()) {}

  KILN_INLINE Own start(u32 to, int step) const {
    Own pieces;
    KILN_UNROLL
    for (int i = 0; i < Own::kRounds; ++i) {
      const int k = step * T::kStepDepth + Own::row(i) % T::kStepDepth;
      const int column = column_ + Own::row(i) / T::kStepDepth * T::kPanelColumns;
      if (Own::has(i)) {
        pieces.start(to, i, matrix_ + (k * pitch_ + column),
                     k < shape_.depth ? Own::bytes(shape_.n - column) : 0);
      }
    }
    return pieces;
  }

 private:
  const ProductShape& shape_;
  const typename T::Element* matrix_;
  int pitch_, column_;
};

template <class T>
struct PackedWeights {
  using Own = Pieces<T, T::kRightBytes / kPieceBytes, kPieceBytes>;
  const u8* packed;
  const ProductShape& shape;
  Tile tile;

  KILN_INLINE Own start(u32 to, int step) const {
    Own pieces;
    KILN_UNROLL
    for (int i = 0; i < Own::kRounds; ++i) {
      const int byte = (i * T::kThreads + threadIdx.x) * kPieceBytes;
      if (Own::has(i)) pieces.copies[i].start(to + byte, tile.weights<T>(packed, shape, step) + byte);
    }
    return pieces;
  }
};

template <class T>
KILN_INLINE auto left_operand(const StridedMatrices& a, const ProductShape& shape, const Filter& filter,
                              const Tile& tile) {
  if constexpr (T::kSpatialRank > 0) {
    return PixelRows<T>(a, shape, filter, tile);
  } else {
    return MatrixRows<T, T::kRows>(a, shape, tile.batch, tile.row, shape.m);
  }
}

template <class T>
KILN_INLINE auto right_operand(const StridedMatrices& b, const ProductShape& shape, const Tile& tile) {
  if constexpr (T::kPacked) {
    return PackedWeights<T>{b.data, shape, tile};
  } else if constexpr (T::kTransposed) {
    return Panels<T>(b, shape, tile);
  } else {
    return MatrixRows<T, T::kColumns>(b, shape, tile.batch, tile.column_tile * T::kColumns, shape.n);
  }
}

/// Adds one stage's products to a warp's sums. Each block of the left operand first goes through `prepare`.
template <class T, class Sums, class Prepare>
KILN_INLINE void multiply_stage(Sums (&sums)[T::kRowBlocks], u32 stage, int warp, Prepare prepare) {
  using Element = typename T::Element;
  const LanePlace left = LanePlace::left(threadIdx.x % kWarpSize);
  const LanePlace right = LanePlace::right(threadIdx.x % kWarpSize);
  const int first_row = warp % T::kWarpsDown * 16 + left.row;
  const int first_column = warp / T::kWarpsDown * T::kWarpColumns;
  KILN_UNROLL
  for (int byte = 0; byte < T::kRowBytes; byte += 32) {
    u32 a[T::kRowBlocks][4];
    KILN_UNROLL
    for (int i = 0; i < T::kRowBlocks; ++i) {
      load_matrices(a[i], stage + i * T::kBlockPitch * T::kRowBytes +
                              swizzled<T::kRowBytes>(first_row * T::kRowBytes + byte + left.byte));
      prepare(a[i], i, byte);
    }
    KILN_UNROLL
    for (int column = 0; column < T::kWarpColumns; column += 16) {
      u32 b[4];
      if constexpr (T::kTransposed) {
        const int n = first_column + column;
        load_matrices_transposed(b, stage + T::kLeftBytes + n / T::kPanelColumns * T::kPanelBytes +
                                        byte / 2 * 128 +
                                        swizzled<128>(left.row * 128 + n % T::kPanelColumns * 2 + left.byte));
      } else {
        load_matrices(
            b, stage + T::kLeftBytes + column * T::kRowBytes +
                   swizzled<T::kRowBytes>((first_column + right.row) * T::kRowBytes + byte + right.byte));
      }
      if constexpr (!T::kPacked) round_operand<Element>(b);
      KILN_UNROLL
      for (int i = 0; i < T::kRowBlocks; ++i) sums[i].add(column, a[i], b);
    }
  }
}

/// The same where the weights are codes.
template <class T, class Sums>
KILN_INLINE void multiply_codes(Sums (&sums)[T::kSumBlocks], u32 stage, int warp) {
  const LanePlace lane = LanePlace::right(threadIdx.x % kWarpSize);
  const auto codes = WeightCodes<T>::staged(stage + T::kLeftBytes, warp);
  KILN_UNROLL
  for (int slice = 0; slice < 4; ++slice) {
    u32 weights[T::kSumBlocks][4];
    KILN_UNROLL
    for (int block = 0; block < T::kSumBlocks; ++block) codes.unpack(weights[block], block, slice);
    KILN_UNROLL
    for (int row = 0; row < T::kRows; row += 16) {
      u32 rows[4];
      load_matrices(rows, stage + row * 128 + swizzled<128>(lane.row * 128 + 32 * slice + lane.byte));
      KILN_UNROLL
      for (int block = 0; block < T::kSumBlocks; ++block) sums[block].add(row, weights[block], rows);
    }
  }
}

/// The same for one half of a stage of sparse weights.
template <class T, int kHalf, class Sums>
KILN_INLINE void multiply_sparse_half(Sums (&sums)[T::kSumBlocks], u32 stage, int warp,
                                      const SparsePlaces<T>& places) {
  const int lane = threadIdx.x % kWarpSize;
  const LanePlace first = LanePlace::left(lane);
  u32 kept[T::kSumBlocks][4];
  KILN_UNROLL
  for (int block = 0; block < T::kSumBlocks; ++block) {
    load_matrices(kept[block], panel_of<T>(stage + T::kLeftBytes, warp, block) +
                                   swizzled<64>((warp % 4 * 16 + first.row) * 64 + 32 * kHalf + first.byte));
  }
  KILN_UNROLL
  for (int row = 0; row < T::kRows; row += 8) {
    u32 rows[4];
    load_matrices(rows, stage + row * 128 + swizzled<128>(lane % 8 * 128 + 64 * kHalf + lane / 8 * 16));
    KILN_UNROLL
    for (int block = 0; block < T::kSumBlocks; ++block) {
      multiply_add_sparse<typename T::Factors, SparsePlaces<T>::selector(kHalf)>(
          sums[block].words + row / 2, kept[block], places.of(block, kHalf), rows);
    }
  }
}

template <class Config, class Epilogue>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    product_mma(const __grid_constant__ StridedMatrices a, const __grid_constant__ StridedMatrices b,
                const __grid_constant__ Gates gates, const __grid_constant__ ProductShape shape,
                const __grid_constant__ Filter filter, const __grid_constant__ typename Epilogue::Args args) {
  using T = Tiling<Config>;
  using Results = TileResults<T, Epilogue>;
  constexpr int kAhead = T::kStages - 1;

  const u32 ring = dynamic_shared_address();
  const u32 scratch = ring + T::kRingBytes;
  const int warp = warp_index();
  const int part = blockIdx.x % T::kSplit;
  const Tile tile = Tile::numbered(blockIdx.x / T::kSplit, shape, T::kRows);
  const auto [first, count] = StepRange::of<T::kSplit>(part, shape.steps);
  const auto left = left_operand<T>(a, shape, filter, tile);
  const auto right = right_operand<T>(b, shape, tile);
  if constexpr (T::kSplit > 1) {
    if (threadIdx.x == 0) Results::prepare(scratch);
    arrive_in_cluster();
  }

  if constexpr (!T::kPacked) wait_for_inputs();
  for (int i = 0; i < least(count, kAhead); ++i)
    right.start(ring + i * T::kStageBytes + T::kLeftBytes, first + i).land();
  shape.upcoming.prefetch(T::kThreads);
  take_turn();
  const Gate<T> gate{gates, scratch + T::kSplitBytes};
  if constexpr (T::kGated) gate.start(shape, tile.batch, {first, count}, T::kThreads);
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i) {
    if (i < count) left.start(ring + i * T::kStageBytes, first + i).land();
    commit_pieces();
  }
  Results results({args, shape, tile}, warp, scratch, part);

  WarpSums<typename T::Factors, T::kSumWidth, T::kHalfSums> sums[T::kSumBlocks];
  TileSpreads<T> spreads;
  u32 stage = ring;
  u32 spent_stage = ring + kAhead * T::kStageBytes;
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    wait_for_pieces<kAhead - 1>();
    __syncthreads();
    decltype(left.start(0, 0)) next_left;
    decltype(right.start(0, 0)) next_right;
    const bool more = i + kAhead < count;
    if (more) {
      next_left = left.start(spent_stage, first + i + kAhead);
      next_right = right.start(spent_stage + T::kLeftBytes, first + i + kAhead);
    }
    commit_pieces();
    if constexpr (T::kSparse) {
      const SparsePlaces<T> places(stage + T::kLeftBytes, warp);
      multiply_sparse_half<T, 0>(sums, stage, warp, places);
      multiply_sparse_half<T, 1>(sums, stage, warp, places);
    } else if constexpr (T::kCodeBits > 0) {
      multiply_codes<T>(sums, stage, warp);
    } else {
      multiply_stage<T>(sums, stage, warp, [&, step = i](u32(&matrices)[4], int row_block, int byte) {
        if constexpr (T::kGated) gate.apply(matrices, step, byte);
        round_operand<typename T::Element>(matrices);
        spreads.add(row_block, matrices);
      });
    }
    if (more) {
      next_left.land();
      next_right.land();
    }
    spent_stage = stage;
    stage = stage + T::kStageBytes == scratch ? ring : stage + T::kStageBytes;
  }
  if constexpr (T::kSplit > 1) wait_for_cluster();
  results.finish(spreads.normalize(sums, shape.depth, shape.epsilon));
}

}  // namespace kiln::device
