// Matrix products and convolutions on Hopper. One thread feeds a ring of stages through TMA, and teams of one
// or two warpgroups multiply. A block stays to work through many tiles; its teams take them in turn, so that
// the epilogue of one hides under the products of the next.
//
// A cluster is either a pair of blocks, one above the other, that share each copy of the weights (kPaired),
// or the kSplit blocks that share the depth of one tile.
#pragma once

#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/product_gate.cuh"
#include "backends/cuda/kernels/product_results.cuh"
#include "backends/cuda/kernels/product_swapped.cuh"
#include "backends/cuda/kernels/row_spread.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace kiln::device {

template <class Config>
using RightOperand = Choose<Config::kPacked, const u8*, TensorMap>;

/// One block's share of the work, and its shared memory.
template <class T>
struct WgmmaBlock {
  static constexpr int kPair = T::kPaired ? 2 : 1;
  static constexpr int kClusterSize = kPair * T::kSplit;
  static constexpr int kTeamThreads = T::kWarps * kWarpSize;

  const ProductShape& shape;
  const Gates& gates;
  u32 memory = dynamic_shared_address();
  int rank = blockIdx.x % kClusterSize;
  int first_tile = blockIdx.x / kClusterSize;
  int tile_stride = gridDim.x / kClusterSize;
  StepRange steps = StepRange::of<T::kSplit>(part(), shape.steps);

  KILN_INLINE int part() const { return T::kPaired ? 0 : rank; }
  KILN_INLINE Ring<T::kStages> ring() const { return {memory + T::kRingBytes}; }
  KILN_INLINE u32 scratch() const { return memory + T::kRingBytes + 256; }
  KILN_INLINE Gate<T> gate() const { return {gates, scratch() + T::kSplitBytes}; }
  KILN_INLINE u32 left(int stage) const { return memory + stage * T::kStageBytes; }
  KILN_INLINE u32 right(int stage) const { return left(stage) + T::kLeftBytes; }

  static KILN_INLINE NamedBarrier factors_ready() { return {1, kTeamThreads + StageSpreads<T>::kThreads}; }

  /// Lanes that load sparse or coded weights one by one also give up their own block's stage one by one,
  /// which racecheck can follow.
  static constexpr int kArrivalsOfWarp = (T::kSwapped ? kWarpSize : 1) + (T::kPaired ? 1 : 0);

  /// By each warp that has done with a stage.
  static KILN_INLINE void release(Barrier emptied) {
    const int lane = threadIdx.x % kWarpSize;
    if constexpr (T::kSwapped) {
      emptied.arrive();
      __syncwarp();
      if (T::kPaired && lane == 0) arrive_in_block(1 - blockIdx.x % 2, emptied);
    } else if constexpr (T::kPaired) {
      if (lane < 2) arrive_in_block(lane, emptied);
    } else {
      if (lane == 0) emptied.arrive();
    }
  }

  KILN_INLINE Tile tile(int number) const {
    Tile tile = Tile::numbered(number, shape, kPair * T::kRows);
    if constexpr (T::kPaired) tile.row += rank * T::kRows;
    return tile;
  }
};

template <class T>
class WgmmaProducer {
 public:
  KILN_INLINE WgmmaProducer(const WgmmaBlock<T>& block, const TensorMap& a, const RightOperand<T>& b,
                            const Filter& filter)
      : block_(block), a_(a), b_(b), filter_(filter) {}

  KILN_INLINE void run() const {
    int started = T::kPacked ? start_weights() : 0;
    take_turn();
    Ring<T::kStages> ring = block_.ring();
    for (int number = block_.first_tile; number < block_.shape.tiles; number += block_.tile_stride) {
      Tile tile = block_.tile(number);
      if (T::kPaired && tile.row >= block_.shape.m) tile.row = 0;
      for (int step = block_.steps.first; step < block_.steps.first + block_.steps.count; ++step) {
        if (started > 0) {
          --started;
        } else {
          ring.wait_until_emptied();
          start_stage(ring, tile, step);
        }
        copy_left(ring, tile, step);
        ring.advance();
      }
      if constexpr (!T::kPersistent) break;
    }
    // The other block signals these barriers, so they must outlast its last products.
    for (int i = 0; T::kPaired && i < T::kStages; ++i, ring.advance()) ring.wait_until_emptied();
  }

 private:
  /// While earlier kernels still run, fills the ring with weights.
  /// Returns the number of stages that it started.
  KILN_INLINE int start_weights() const {
    const Tile tile = block_.tile(block_.first_tile);
    const auto [first, count] = block_.steps;
    const int early = least(count, T::kStages);
    Ring<T::kStages> ring = block_.ring();
    for (; ring.stage < early; ++ring.stage) start_stage(ring, tile, first + ring.stage);
    return early;
  }

  KILN_INLINE const u8* weights(const Tile& tile, int step) const {
    return tile.weights<T>(b_, block_.shape, step);
  }

  /// Announces the bytes of both operands, and copies the right one.
  KILN_INLINE void start_stage(const Ring<T::kStages>& ring, const Tile& tile, int step) const {
    const Barrier filled = ring.filled();
    const u32 to = block_.right(ring.stage);
    filled.arrive_expecting(T::kLeftBytes + T::kRightBytes);
    if constexpr (T::kPaired) {
      const int half = block_.rank * (T::kRightBytes / 2);
      copy_bytes_to_pair(to + half, weights(tile, step) + half, T::kRightBytes / 2, filled);
    } else if constexpr (T::kPacked) {
      copy_bytes(to, weights(tile, step), T::kRightBytes, filled);
    } else {
      const int column = tile.column_tile * T::kColumns;
      const int depth = step * T::kStepDepth;
      if constexpr (T::kTransposed) {
        KILN_UNROLL
        for (int panel = 0; panel < T::kColumns / T::kPanelColumns; ++panel) {
          copy_matrix<T::kRightBatchAxes>(to + panel * T::kPanelBytes, b_, filled,
                                          column + panel * T::kPanelColumns, depth, tile.batch);
        }
      } else {
        copy_matrix<T::kRightBatchAxes>(to, b_, filled, depth, column, tile.batch);
      }
    }
  }

  KILN_INLINE void copy_left(const Ring<T::kStages>& ring, const Tile& tile, int step) const {
    const u32 to = block_.left(ring.stage);
    if constexpr (T::kSpatialRank == 0) {
      copy_matrix<T::kLeftBatchAxes>(to, a_, ring.filled(), step * T::kStepDepth, tile.row, tile.batch);
    } else {
      const auto corner = filter_.corner<T::kSpatialRank>(tile.row);
      const auto tap = filter_.tap<T::kSpatialRank>(step);
      copy_pixels(to, a_, ring.filled(), tile.batch * block_.shape.depth + tap.rest * T::kStepDepth,
                  corner.along, corner.rest, tap.along);
    }
  }

  /// Bit 0 of `kAxes` says that the operand differs along the inner batch axis, and bit 1 along the outer.
  template <int kAxes>
  KILN_INLINE void copy_matrix(u32 to, const TensorMap& map, Barrier done, int fast, int slow,
                               int batch) const {
    const Divisor& inner = block_.shape.inner_batch;
    copy_box(to, map, done, fast, slow, kAxes & 1 ? batch % inner : 0, kAxes & 2 ? batch / inner : 0);
  }

  const WgmmaBlock<T>& block_;
  const TensorMap& a_;
  const RightOperand<T>& b_;
  const Filter& filter_;
};

template <class T, class Epilogue>
class WgmmaTeam {
  using Block = WgmmaBlock<T>;
  using Sums = typename T::Sum[T::kSumBlocks][T::kSumWidth / 2];
  static constexpr int kSlices = T::kRowBytes / kProductDepthBytes;

 public:
  KILN_INLINE WgmmaTeam(const Block& block, int warp)
      : block_(block), team_(warp / T::kWarps), warp_(warp % T::kWarps), ring_(block.ring()) {}

  KILN_INLINE void run(const typename Epilogue::Args& args) {
    const ProductShape& shape = block_.shape;
    if (team_ == 0) shape.upcoming.prefetch(Block::kTeamThreads);
    take_turn();
    ring_.skip(team_ * block_.steps.count);
    for (int number = block_.first_tile + team_ * block_.tile_stride; number < shape.tiles;
         number += T::kTeams * block_.tile_stride) {
      TileResults<T, Epilogue> results({args, shape, block_.tile(number)}, warp_, block_.scratch(),
                                       block_.part());
      if constexpr (T::kGated) load_gate(block_.tile(number).batch);
      // A barrier's parity means nothing to a team that is more than a lap ahead, so they go in order.
      if (T::kTeams > 1 && number != block_.first_tile) turn_of(team_).sync();
      Sums sums;
      const Barrier last = start_products(sums);
      if (T::kTeams > 1 && number + block_.tile_stride < shape.tiles) {
        turn_of((team_ + 1) % T::kTeams).arrive();
      }
      wait_for_products<0>();
      KILN_UNROLL
      for (auto& rows : sums) pin(rows);
      Block::release(last);
      results.finish(scaled(sums));
      if constexpr (!T::kPersistent) break;
      ring_.skip((T::kTeams - 1) * block_.steps.count);
    }
  }

 private:
  static KILN_INLINE NamedBarrier turn_of(int team) { return {1 + team, 2 * Block::kTeamThreads}; }

  /// Issues all the products of a tile. Returns the barrier of the last stage, which they still read.
  KILN_INLINE Barrier start_products(Sums& sums) {
    Barrier previous{};
#pragma unroll 1
    for (int step = 0; step < block_.steps.count; ++step) {
      const auto release_previous = [&] {
        if (step > 0) Block::release(previous);
      };
      // Registers that products read may change only once those have ended.
      const auto finish_previous = [&] {
        wait_for_products<0>();
        release_previous();
      };
      ring_.wait_until_filled();
      if constexpr (T::kGated) {
        finish_previous();
        multiply_gated(sums, step);
      } else if constexpr (T::kSparse) {
        finish_previous();
        multiply_sparse_weights(sums, step);
      } else if constexpr (T::kCodeBits > 0) {
        const auto codes = WeightCodes<T>::staged(block_.right(ring_.stage), warp_);
        finish_previous();
        multiply_codes(sums, step, codes);
      } else {
        multiply_tiles(sums, step);
        wait_for_products<1>();
        release_previous();
      }
      previous = ring_.emptied();
      ring_.advance();
    }
    return previous;
  }

  KILN_INLINE void multiply_tiles(Sums& sums, int step) const {
    const auto left =
        TileDescriptor::at<T::kRowBytes>(block_.left(ring_.stage) + warp_ / 4 * 64 * T::kRowBytes);
    multiply_stage(sums, step, [&](int rows, int slice) {
      return left + (rows * T::kBlockPitch * T::kRowBytes + slice * kProductDepthBytes);
    });
  }

  KILN_INLINE void multiply_gated(Sums& sums, int step) const {
    u32 left[T::kRowBlocks][kSlices][4];
    read_left(left);
    KILN_UNROLL
    for (int i = 0; i < T::kRowBlocks * kSlices; ++i) {
      auto& operand = left[i / kSlices][i % kSlices];
      block_.gate().apply(operand, step, i % kSlices * kProductDepthBytes);
      round_operand<typename T::Element>(operand);
      pin(operand);
    }
    multiply_stage(sums, step, [&](int rows, int slice) -> auto& { return left[rows][slice]; });
  }

  KILN_INLINE void multiply_codes(Sums& sums, int step, const WeightCodes<T>& codes) const {
    u32 weights[T::kSumBlocks][kSlices][4];
    KILN_UNROLL
    for (int i = 0; i < T::kSumBlocks * kSlices; ++i) {
      codes.unpack(weights[i / kSlices][i % kSlices], i / kSlices, i % kSlices);
      pin(weights[i / kSlices][i % kSlices]);
    }
    multiply_stage(sums, step, [&](int block, int slice) -> auto& { return weights[block][slice]; });
  }

  KILN_INLINE void multiply_sparse_weights(Sums& sums, int step) const {
    const SparsePlaces<T> places(block_.right(ring_.stage), warp_);
    const auto rows = TileDescriptor::at<128>(block_.left(ring_.stage));
    const auto multiply_half = [&]<int kHalf>() {
      KILN_UNROLL
      for (int block = 0; block < T::kSumBlocks; ++block) {
        const auto kept = TileDescriptor::at<64>(panel_of<T>(block_.right(ring_.stage), warp_, block));
        multiply_sparse<typename T::Factors, SparsePlaces<T>::selector(kHalf)>(
            sums[block], kept + 32 * kHalf, places.of(block, kHalf), rows + 64 * kHalf,
            step > 0 || kHalf > 0);
      }
    };
    begin_products();
    multiply_half.template operator()<0>();
    multiply_half.template operator()<1>();
    commit_products();
  }

  /// `first(block, slice)` gives the first operand of each product.
  template <class First>
  KILN_INLINE void multiply_stage(Sums& sums, int step, First first) const {
    const u32 shared = T::kSwapped ? block_.left(ring_.stage) : block_.right(ring_.stage);
    const auto second = T::kTransposed ? TileDescriptor::at<128>(shared, 1024, T::kPanelBytes)
                                       : TileDescriptor::at<T::kRowBytes>(shared);
    constexpr int kAdvance = T::kTransposed ? 16 * 128 : kProductDepthBytes;
    begin_products();
    KILN_UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      KILN_UNROLL
      for (int block = 0; block < T::kSumBlocks; ++block) {
        multiply<typename T::Factors, T::kTransposed>(sums[block], first(block, slice),
                                                      second + slice * kAdvance, step > 0 || slice > 0);
      }
    }
    commit_products();
  }

  KILN_INLINE void read_left(u32 (&left)[T::kRowBlocks][kSlices][4]) const {
    const LanePlace lane = LanePlace::left(threadIdx.x % kWarpSize);
    KILN_UNROLL
    for (int i = 0; i < T::kRowBlocks * kSlices; ++i) {
      const int byte = (16 * warp_ + lane.row) * T::kRowBytes + i % kSlices * kProductDepthBytes + lane.byte;
      load_matrices(left[i / kSlices][i % kSlices], block_.left(ring_.stage) +
                                                        i / kSlices * T::kBlockPitch * T::kRowBytes +
                                                        swizzled<T::kRowBytes>(byte));
    }
  }

  KILN_INLINE ScaledSums<T, Sums> scaled(const Sums& sums) const {
    ScaledSums<T, Sums> scaled{sums};
    if constexpr (T::kNormalized) {
      Block::factors_ready().sync();
      KILN_UNROLL
      for (int i = 0; i < 2 * T::kRowBlocks; ++i) {
        const int row = i / 2 * T::kBlockPitch + 16 * warp_ + i % 2 * 8 + threadIdx.x % kWarpSize / 4;
        scaled.factors[i / 2][i % 2] = load_shared<float>(block_.scratch() + 4 * row);
      }
    }
    return scaled;
  }

  /// For a block that takes one tile.
  KILN_INLINE void load_gate(int batch) const {
    block_.gate().start(block_.shape, batch, block_.steps, Block::kTeamThreads);
    commit_pieces();
    wait_for_pieces<0>();
    NamedBarrier{1, Block::kTeamThreads}.sync();
  }

  const Block& block_;
  int team_, warp_;
  Ring<T::kStages> ring_;
};

/// For normalised rows, in a block that takes one tile.
template <class T>
KILN_INLINE void measure_rows(const WgmmaBlock<T>& block) {
  take_turn();
  StageSpreads<T> spreads(threadIdx.x - block.kTeamThreads);
  Ring<T::kStages> ring = block.ring();
#pragma unroll 1
  for (int step = 0; step < block.steps.count; ++step, ring.advance()) {
    ring.wait_until_filled();
    spreads.add(block.left(ring.stage));
    publish_to_async();  // or TMA could refill the stage before the loads have read it
    __syncwarp();
    block.release(ring.emptied());
  }
  spreads.store_factors(block.scratch(), block.shape.depth, block.shape.epsilon);
  block.factors_ready().arrive();
}

/// After the teams come the warps that measure rows, if any, and the producer. If kTeamRegisters is not
/// 0 the producer has a warpgroup, whose registers the teams take.
template <class Config, class Epilogue>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    product_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ RightOperand<Config> b,
                  const __grid_constant__ Gates gates, const __grid_constant__ ProductShape shape,
                  const __grid_constant__ Filter filter,
                  const __grid_constant__ typename Epilogue::Args args) {
  using T = Tiling<Config>;
  using Block = WgmmaBlock<T>;
  constexpr int kTeamWarps = T::kTeams * T::kWarps;
  constexpr int kMeasuringWarps = T::kNormalized ? StageSpreads<T>::kThreads / kWarpSize : 0;
  constexpr int kProducer = kTeamWarps + kMeasuringWarps;

  const Block block{shape, gates};
  const int warp = warp_index();
  if (warp == kProducer && is_elected_lane()) {
    prefetch(a);
    TileResults<T, Epilogue>::prepare(block.scratch());
    block.ring().init(1, Block::kArrivalsOfWarp * (T::kWarps + kMeasuringWarps));
  }
  if constexpr (Block::kClusterSize > 1) {
    arrive_in_cluster();
    wait_for_cluster();
  } else {
    __syncthreads();
  }

  if (warp >= kProducer) {
    if constexpr (T::kTeamRegisters > 0) lower_registers_to<24>();
    if (warp == kProducer && is_elected_lane()) WgmmaProducer<T>(block, a, b, filter).run();
  } else if (warp >= kTeamWarps) {
    if constexpr (T::kNormalized) measure_rows(block);
  } else {
    if constexpr (T::kTeamRegisters > 0) raise_registers_to<T::kTeamRegisters>();
    WgmmaTeam<T, Epilogue>(block, warp).run(args);
  }
}

}  // namespace kiln::device
