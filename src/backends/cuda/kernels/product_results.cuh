// From a tile's sums, through the epilogue, to memory.
//
// Tensor cores leave each lane with pairs of columns. Packing permutes the columns of weights so that the
// pairs join up into runs of Epilogue::kWidth, which the epilogue loads and stores in one access each. Where
// the operands are swapped, a lane has two columns of each block of sums, and those make its runs.
#pragma once

#include "backends/cuda/kernels/cluster.cuh"
#include "backends/cuda/kernels/product_tiles.cuh"

namespace kiln::device {

/// Numbers a lane's runs, those that share columns (and so their bias) one after another.
template <class T, class Epilogue>
struct TileRuns {
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kPerColumn = T::kSwapped ? T::kRows / 4 : 2 * T::kRowBlocks;
  static constexpr int kPerLane = T::kSumBlocks * T::kSumWidth / (2 * kWidth);
  using Loaded = typename Epilogue::Loaded;
  using Values = typename T::Sum[kWidth];

  const typename Epilogue::Args& args;
  const ProductShape& shape;
  Tile tile;

  static KILN_INLINE int quad() { return threadIdx.x % kWarpSize / 4; }
  static KILN_INLINE int lane_in_quad() { return threadIdx.x % 4; }

  KILN_INLINE int row(int warp, int run) const {
    if constexpr (T::kSwapped) return tile.row + 2 * lane_in_quad() + run / 2 * 8 + run % 2;
    return tile.row + warp % T::kWarpsDown * 16 + quad() + run % kPerColumn / 2 * T::kBlockPitch +
           run % 2 * 8;
  }
  KILN_INLINE int column(int warp, int run) const {
    const int first = tile.column_tile * T::kColumns + warp / T::kWarpsDown * T::kWarpColumns;
    if constexpr (T::kSwapped) return first + quad() * kWidth;
    return first + lane_in_quad() * kWidth + run / kPerColumn * 4 * kWidth;
  }

  KILN_INLINE bool is_inside(int warp, int run) const {
    return row(warp, run) < shape.m && (T::kWholeColumns || column(warp, run) < shape.n);
  }

  template <class Sums>
  static KILN_INLINE void read(Values& values, const Sums& sums, int run) {
    KILN_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      values[i] = T::kSwapped ? sums(i / 2, run / 2 * 4 + i % 2 * 2 + run % 2)
                              : sums(run % kPerColumn / 2,
                                     (run / kPerColumn * kWidth + i / 2 * 2 + run % 2) * 2 + i % 2);
    }
  }

  /// What can be loaded long before its use. With T::kLateColumns that leaves out what is alike in all rows,
  /// which would take many registers, and comes quickly from the L1 cache.
  KILN_INLINE Loaded fetch(int warp, int run) const {
    if constexpr (T::kLateColumns) {
      return Epilogue::fetch_varying(args, tile.batch, readable_row(warp, run), readable_column(warp, run));
    } else {
      return Epilogue::fetch(args, tile.batch, readable_row(warp, run), readable_column(warp, run));
    }
  }
  KILN_INLINE Loaded completed(int warp, int run, const Loaded& loaded) const {
    if constexpr (T::kLateColumns) {
      return Epilogue::fetch_steady(args, tile.batch, readable_row(warp, run), readable_column(warp, run),
                                    loaded);
    } else {
      return loaded;
    }
  }
  KILN_INLINE void finish(int warp, int run, const Loaded& loaded, const Values& values) const {
    const Loaded all = completed(warp, run, loaded);
    if (is_inside(warp, run))
      Epilogue::finish(args, all, tile.batch, row(warp, run), column(warp, run), values);
  }

 private:
  // A run outside the result loads from inside it: with no branch, equal loads merge.
  KILN_INLINE int readable_row(int warp, int run) const { return least(row(warp, run), shape.m - 1); }
  KILN_INLINE int readable_column(int warp, int run) const {
    return T::kWholeColumns ? column(warp, run) : least(column(warp, run), (shape.n - 1) & -kWidth);
  }
};

/// For a block that has all of a tile's sums. Make it before the main loop, whose time then hides the first
/// T::kFetchAhead loads; the others start as registers fall free.
template <class T, class Epilogue>
class WholeResults {
  using Runs = TileRuns<T, Epilogue>;

 public:
  static KILN_INLINE void prepare(u32 /*scratch*/) {}

  KILN_INLINE WholeResults(const Runs& runs, int warp, u32 /*scratch*/, int /*part*/)
      : runs_(runs), warp_(warp) {
    KILN_UNROLL
    for (int run = 0; run < fetched_before(0); ++run) loaded_[run] = runs_.fetch(warp_, run);
  }

  template <class Sums>
  KILN_INLINE void finish(const Sums& sums) {
    KILN_UNROLL
    for (int run = 0; run < Runs::kPerLane; ++run) {
      typename Runs::Values values;
      Runs::read(values, sums, run);
      runs_.finish(warp_, run, loaded_[run], values);
      KILN_UNROLL
      for (int i = 0; i < T::kFetchGrowth; ++i) {
        const int next = fetched_before(run) + i;
        if (next < Runs::kPerLane) loaded_[next] = runs_.fetch(warp_, next);
      }
    }
  }

 private:
  static constexpr int fetched_before(int run) {
    return least(T::kFetchAhead + run * T::kFetchGrowth, Runs::kPerLane);
  }

  Runs runs_;
  int warp_;
  typename Runs::Loaded loaded_[Runs::kPerLane];
};

/// For the T::kSplit blocks of a cluster that each take a part of k. One run of one warp makes a parcel, and
/// the parcels are dealt round the blocks. Each block adds up the parts of its own in order of rank.
template <class T, class Epilogue>
class SplitResults {
  using Runs = TileRuns<T, Epilogue>;
  static constexpr int kParcels = Runs::kPerLane * T::kWarps;
  static constexpr int kPerBlock = ceil_div(kParcels, T::kSplit);
  static constexpr int kPerWarp = ceil_div(kPerBlock, T::kWarps);
  static_assert(T::kSplit == 1 || Runs::kWidth % 4 == 0);
  static constexpr int kQuadBytes = 16 * kWarpSize;
  static constexpr int kParcelBytes = Runs::kWidth / 4 * kQuadBytes;
  static constexpr int kOwnParcelsStored = 2;  ///< a barrier that a block with one team has no other use for

 public:
  /// By one thread, before the cluster's first synchronisation. `scratch` holds a barrier, then the parcels.
  static KILN_INLINE void prepare(u32 scratch) { Barrier{scratch}.init(1); }

  KILN_INLINE SplitResults(const Runs& runs, int warp, u32 scratch, int part)
      : runs_(runs), warp_(warp), part_(part), scratch_(scratch) {
    KILN_UNROLL
    for (int i = 0; i < kPerWarp; ++i) {
      const u32 parcel = least(own_parcel(i), kParcels - 1);
      loaded_[i] = runs_.fetch(parcel % T::kWarps, parcel / T::kWarps);
    }
  }

  template <class Sums>
  KILN_INLINE void finish(const Sums& sums) {
    const Barrier received{scratch_};
    if (threadIdx.x == 0)
      received.arrive_expecting(ceil_div(kParcels - part_, T::kSplit) * (T::kSplit - 1) * kParcelBytes);
    KILN_UNROLL
    for (int run = 0; run < Runs::kPerLane; ++run) {
      typename Runs::Values values;
      Runs::read(values, sums, run);
      const u32 parcel = run * T::kWarps + warp_;
      KILN_UNROLL
      for (int quad = 0; quad < Runs::kWidth / 4; ++quad) {
        if (parcel % T::kSplit == part_) {
          store_shared(place(parcel, part_, quad), pack<typename T::Sum, 4>(values + 4 * quad));
        } else {
          send_to_block(parcel % T::kSplit, place(parcel, part_, quad), values + 4 * quad, received);
        }
      }
    }
    NamedBarrier{kOwnParcelsStored, T::kWarps * kWarpSize}.sync();
    received.wait<kWithinCluster>(0);
    KILN_UNROLL
    for (int i = 0; i < kPerWarp; ++i) {
      const u32 parcel = own_parcel(i);
      if (parcel >= kParcels) break;
      typename Runs::Values values = {};
      KILN_UNROLL
      for (int sender = 0; sender < T::kSplit; ++sender) {
        KILN_UNROLL
        for (int quad = 0; quad < Runs::kWidth / 4; ++quad) {
          const auto sent = load_shared<Vector<typename T::Sum, 4>>(place(parcel, sender, quad));
          KILN_UNROLL
          for (int j = 0; j < 4; ++j) values[4 * quad + j] += sent[j];
        }
      }
      runs_.finish(parcel % T::kWarps, parcel / T::kWarps, loaded_[i], values);
    }
  }

 private:
  KILN_INLINE int own_parcel(int i) const { return (i * T::kWarps + warp_) * T::kSplit + part_; }
  KILN_INLINE u32 place(u32 parcel, int sender, int quad) const {
    return scratch_ + 128 + (parcel / T::kSplit * T::kSplit + sender) * kParcelBytes + quad * kQuadBytes +
           threadIdx.x % kWarpSize * 16;
  }

  Runs runs_;
  int warp_, part_;
  u32 scratch_;
  typename Runs::Loaded loaded_[kPerWarp];
};

template <class T, class Epilogue>
using TileResults = Choose<T::kSplit == 1, WholeResults<T, Epilogue>, SplitResults<T, Epilogue>>;

}  // namespace kiln::device
