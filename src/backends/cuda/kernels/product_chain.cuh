// Two products in a row on Hopper: see products/product_chain.h. A block stays for many tiles of rows, and
// each warpgroup takes 64 rows of a tile through both products. The wide result comes 64 columns at a time. A
// lane's runs of those, once through the first epilogue, are its part of the second product's left operand,
// for which the second weights are packed with k in that order.
#pragma once

#include "backends/cuda/kernels/codes.cuh"
#include "backends/cuda/kernels/product_results.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace kiln::device {

/// Shared memory holds a ring of tiles of the left operand, and a ring of both products' weights for a chunk
/// of 64 wide columns.
template <class First, class Second>
struct ChainBlock {
  static constexpr int kTileBytes = First::kSteps * First::kLeftBytes;
  static constexpr int kFirstBytes = First::kSteps * First::kRightBytes;
  static constexpr int kChunkBytes = kFirstBytes + Second::kRightBytes;
  static constexpr int kDataBytes = First::kStages * kTileBytes + Second::kStages * kChunkBytes;

  const ProductShape& first;
  const ProductShape& second;
  u32 memory = dynamic_shared_address();
  Ring<First::kStages> tiles{memory + kDataBytes};
  Ring<Second::kStages> chunks{memory + kDataBytes + Ring<First::kStages>::kBarrierBytes};

  KILN_INLINE u32 rows(int step) const {
    return memory + tiles.stage * kTileBytes + step * First::kLeftBytes;
  }
  KILN_INLINE u32 first_weights(int step) const {
    return memory + First::kStages * kTileBytes + chunks.stage * kChunkBytes + step * First::kRightBytes;
  }
  KILN_INLINE u32 second_weights() const { return first_weights(First::kSteps); }
  KILN_INLINE Tile tile(int number) const { return Tile::numbered(number, second, Second::kRows); }
};

/// By one thread.
template <class First, class Second>
KILN_INLINE void feed_chain(ChainBlock<First, Second>& block, const TensorMap& a, const u8* first_weights,
                            const u8* second_weights) {
  const auto copy_chunk = [&](int chunk) {
    const Barrier filled = block.chunks.filled();
    block.chunks.wait_until_emptied();
    filled.arrive_expecting(block.kChunkBytes);
    KILN_UNROLL
    for (int step = 0; step < First::kSteps; ++step) {
      copy_bytes(block.first_weights(step),
                 Tile{0, 0, chunk}.weights<First>(first_weights, block.first, step), First::kRightBytes,
                 filled);
    }
    copy_bytes(block.second_weights(), Tile{}.weights<Second>(second_weights, block.second, chunk),
               Second::kRightBytes, filled);
    block.chunks.advance();
  };
  int chunk = 0;
  for (; chunk < least(block.second.steps, Second::kStages); ++chunk) copy_chunk(chunk);
  take_turn();
  for (int number = blockIdx.x; number < block.second.tiles; number += gridDim.x, chunk = 0) {
    block.tiles.wait_until_emptied();
    block.tiles.filled().arrive_expecting(block.kTileBytes);
    KILN_UNROLL
    for (int step = 0; step < First::kSteps; ++step)
      copy_box(block.rows(step), a, block.tiles.filled(), step * First::kStepDepth, block.tile(number).row, 0,
               0);
    block.tiles.advance();
    for (; chunk < block.second.steps; ++chunk) copy_chunk(chunk);
  }
}

/// `Between` is the first epilogue. It may store the wide result, and gives it as floats.
template <class First, class Second, class Between, class Epilogue>
class ChainWarp {
  using Middle = typename Second::Element;
  using Runs = TileRuns<First, Between>;
  static constexpr int kSlices = Second::kRowBytes / kProductDepthBytes;

 public:
  KILN_INLINE ChainWarp(ChainBlock<First, Second>& block, int warp, const typename Between::Args& between,
                        const FaultWord& fault)
      : block_(block), warp_(warp), between_(between), fault_(fault) {}

  KILN_INLINE void run(const typename Epilogue::Args& args) {
    const ProductShape& shape = block_.second;
    shape.upcoming.prefetch(Second::kWarps * kWarpSize);
    take_turn();
    fetch(block_.tile(blockIdx.x).row, 0);
    for (int number = blockIdx.x; number < shape.tiles; number += gridDim.x) {
      const Tile tile = block_.tile(number);
      const int next_row = block_.tile(least<int>(number + gridDim.x, shape.tiles - 1)).row;
      typename Second::Sum sums[Second::kColumns / 2];
      Barrier previous{};
      block_.tiles.wait_until_filled();
#pragma unroll 1
      for (int chunk = 0; chunk < shape.steps; ++chunk) {
        const bool is_last = chunk + 1 == shape.steps;
        typename First::Sum wide[32];
        block_.chunks.wait_until_filled();
        multiply_first(wide);
        if (chunk > 0) release(previous);
        if (is_last) release(block_.tiles.emptied());
        u32 operand[kSlices][4];
        finish_first(operand, wide, tile.row, chunk);
        start_second(sums, operand, chunk > 0);
        fetch(is_last ? next_row : tile.row, is_last ? 0 : chunk + 1);
        previous = block_.chunks.emptied();
        block_.chunks.advance();
      }
      block_.tiles.advance();
      WholeResults<Second, Epilogue> results({args, shape, tile}, warp_, 0, 0);
      wait_for_products<0>();
      pin(sums);
      release(previous);
      results.finish([&](int /*block*/, int i) { return sums[i]; });
    }
  }

 private:
  static KILN_INLINE void release(Barrier emptied) {
    if (threadIdx.x % kWarpSize == 0) emptied.arrive();
  }

  KILN_INLINE Runs runs_at(int row, int chunk) const { return {between_, block_.first, {0, row, chunk}}; }

  /// One chunk ahead.
  KILN_INLINE void fetch(int row, int chunk) {
    KILN_UNROLL
    for (int run = 0; run < Runs::kPerLane; ++run) loaded_[run] = runs_at(row, chunk).fetch(warp_, run);
  }

  /// Also waits for the second product of the chunk before.
  KILN_INLINE void multiply_first(typename First::Sum (&wide)[32]) const {
    begin_products();
    KILN_UNROLL
    for (int byte = 0; byte < First::kSteps * First::kRowBytes; byte += kProductDepthBytes) {
      const int step = byte / First::kRowBytes;
      const auto rows =
          TileDescriptor::at<First::kRowBytes>(block_.rows(step) + warp_ / 4 * 64 * First::kRowBytes);
      const auto weights = TileDescriptor::at<First::kRowBytes>(block_.first_weights(step));
      multiply<typename First::Factors>(wide, rows + byte % First::kRowBytes,
                                        weights + byte % First::kRowBytes, byte > 0);
    }
    commit_products();
    wait_for_products<0>();
    pin(wide);
  }

  KILN_INLINE void finish_first(u32 (&operand)[kSlices][4], const typename First::Sum (&wide)[32],
                                int first_row, int chunk) const {
    const Runs runs = runs_at(first_row, chunk);
    KILN_UNROLL
    for (int run = 0; run < Runs::kPerLane; ++run) {
      typename Runs::Values sums;
      Runs::read(sums, [&](int /*block*/, int i) { return wide[i]; }, run);
      const auto loaded = runs.completed(warp_, run, loaded_[run]);
      Vector<Middle, Runs::kWidth> piece{};
      if (runs.is_inside(warp_, run)) {
        float values[Runs::kWidth];
        Between::value(between_, loaded, 0, runs.row(warp_, run), runs.column(warp_, run), values, sums);
        piece = rounded(values);
      }
      KILN_UNROLL
      for (int i = 0; i < 4; ++i) operand[run / 2 * 2 + i / 2][i % 2 * 2 + run % 2] = piece.words[i];
    }
    KILN_UNROLL
    for (auto& slice : operand) pin(slice);
  }

  KILN_INLINE Vector<Middle, Runs::kWidth> rounded(const float (&values)[Runs::kWidth]) const {
    if constexpr (kIsHalf<Middle>) {
      if constexpr (First::kChecksResult) check_overflow<Middle, Runs::kWidth>(values, fault_);
      return pack<Middle, Runs::kWidth>(values);
    } else {
      Saturating codes[Runs::kWidth];
      KILN_UNROLL
      for (int i = 0; i < Runs::kWidth; ++i) codes[i] = {values[i]};
      return pack<Middle, Runs::kWidth>(codes);
    }
  }

  KILN_INLINE void start_second(typename Second::Sum (&sums)[Second::kColumns / 2],
                                const u32 (&operand)[kSlices][4], bool accumulate) const {
    const auto weights = TileDescriptor::at<Second::kRowBytes>(block_.second_weights());
    begin_products();
    KILN_UNROLL
    for (int slice = 0; slice < kSlices; ++slice)
      multiply<typename Second::Factors>(sums, operand[slice], weights + slice * kProductDepthBytes,
                                         accumulate || slice > 0);
    commit_products();
  }

  ChainBlock<First, Second>& block_;
  int warp_;
  const typename Between::Args& between_;
  const FaultWord& fault_;
  typename Between::Loaded loaded_[Runs::kPerLane];
};

template <class FirstConfig, class SecondConfig, class Between, class Epilogue>
__global__ void __launch_bounds__(SecondConfig::kThreads, 1)
    product_chain(const __grid_constant__ TensorMap a, const u8* first_weights, const u8* second_weights,
                  const __grid_constant__ ProductShape first, const __grid_constant__ ProductShape second,
                  const __grid_constant__ typename Between::Args between,
                  const __grid_constant__ typename Epilogue::Args args,
                  const __grid_constant__ FaultWord fault) {
  using First = Tiling<FirstConfig>;
  using Second = Tiling<SecondConfig>;
  ChainBlock<First, Second> block{first, second};
  const int warp = warp_index();
  if (warp == Second::kWarps && is_elected_lane()) {
    prefetch(a);
    block.tiles.init(1, Second::kWarps);
    block.chunks.init(1, Second::kWarps);
  }
  __syncthreads();

  if (warp >= Second::kWarps) {
    lower_registers_to<24>();
    if (warp == Second::kWarps && is_elected_lane()) feed_chain(block, a, first_weights, second_weights);
  } else {
    raise_registers_to<Second::kTeamRegisters>();
    ChainWarp<First, Second, Between, Epilogue>(block, warp, between, fault).run(args);
  }
}

}  // namespace kiln::device
