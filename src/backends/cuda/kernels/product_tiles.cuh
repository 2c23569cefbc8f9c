// How the tensor-core kernels cut up results[batch, m, n] = a[batch, m, k] * b[batch, k, n].
//
// In a convolution m counts pixels, n filters, the batch groups, and k the channels of each tap in turn. A
// block moves along k in steps of Config::kRowBytes. Both operands of a step lie in shared memory as swizzled
// rows of that many bytes, and packed weights lie so in global memory too: [batch, step, column], with the
// columns rounded up to Config::kColumnMultiple. Sparse and coded weights have forms of their own, in
// product_swapped.cuh.
#pragma once

#include "backends/cuda/kernels/operand_types.cuh"
#include "backends/cuda/kernels/shared_memory.cuh"

namespace kiln::device {

/// The packed weights of the next launch that has any. They come from memory while this one works.
struct UpcomingWeights {
  const u8* data;
  i32 bytes;

  /// By the first `threads` threads of each block. TMA would be kept as busy by it as by a copy.
  KILN_INLINE void prefetch(int threads) const {
    constexpr int kLineBytes = 64;
    constexpr int kMostRounds = 10;
    u32 line = blockIdx.x * threads + threadIdx.x;
#pragma unroll 1
    for (int round = 0; round < kMostRounds && line < bytes / kLineBytes;
         ++round, line += gridDim.x * threads) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(data + line * kLineBytes));
    }
  }

  /// The same for a kernel that has no other use for TMA.
  KILN_INLINE void prefetch_in_bulk(int threads) const {
#if __CUDA_ARCH__ >= 900
    constexpr int kChunkBytes = 8192;
    if (threadIdx.x != 0) return;
#pragma unroll 1
    for (int byte = blockIdx.x * kChunkBytes; byte < (bytes & -16); byte += gridDim.x * kChunkBytes) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data + byte),
                   "r"(least((bytes & -16) - byte, kChunkBytes)));
    }
#else
    prefetch(threads);
#endif
  }
};

struct ProductShape {
  i32 m, n;
  i32 depth;  ///< the elements along k of one tap
  i32 steps, tiles;
  /// Tiles are numbered [batch, band, row tile, column tile in the band]. The blocks that run at one time
  /// then share a few rows of a and a few columns of b, which stay in the L2 cache.
  Divisor band_width, row_tiles, bands;
  /// The batch has two axes, each with its own strides.
  Divisor inner_batch;
  /// -1 takes the tiles backwards, and so starts with the rows that were written last and are still in the
  /// cache.
  i32 direction;
  float epsilon;  ///< see row_spread.cuh
  UpcomingWeights upcoming;
};

/// An operand in memory. Strides count elements; a convolution's image is `pitch` from the next.
struct StridedMatrices {
  const u8* data;
  i32 pitch, inner_stride, outer_stride;

  template <class Element>
  KILN_INLINE const Element* matrix(int batch, const ProductShape& shape) const {
    return reinterpret_cast<const Element*>(data) + batch % shape.inner_batch * inner_stride +
           batch / shape.inner_batch * outer_stride;
  }
};

/// How a filter slides. A convolution of fewer than three axes uses the last ones.
struct Filter {
  struct Axis {
    Divisor places, taps;
    i32 size, stride, dilation, before;
    i32 pitch;  ///< in elements
  };
  Axis axes[3];
  Divisor steps_per_tap;

  template <int kRank>
  struct Point {
    int along[kRank];
    int rest;  ///< the image, or the step within the tap
  };

  /// Where the filter's corner lies for that row of the result.
  template <int kRank>
  KILN_INLINE Point<kRank> corner(int row) const {
    Point<kRank> point{{}, row};
    KILN_UNROLL
    for (int i = kRank - 1; i >= 0; --i) {
      const Axis& axis = axes[3 - kRank + i];
      point.along[i] = point.rest % axis.places * axis.stride - axis.before;
      point.rest = point.rest / axis.places;
    }
    return point;
  }

  /// How far from the corner the tap of that step lies.
  template <int kRank>
  KILN_INLINE Point<kRank> tap(int step) const {
    Point<kRank> point{{}, step % steps_per_tap};
    int tap = step / steps_per_tap;
    KILN_UNROLL
    for (int i = kRank - 1; i >= 0; --i) {
      const Axis& axis = axes[3 - kRank + i];
      point.along[i] = tap % axis.taps * axis.dilation;
      tap = tap / axis.taps;
    }
    return point;
  }
};

/// What follows from a kernel's settings. The warps that work on one tile stand kWarpsDown by kWarpsAcross;
/// each holds kRowBlocks blocks of 16 rows, and those of the warps below it come in between.
template <class Config>
struct Tiling : Config {
  using Element = typename Config::Element;
  static constexpr int kWarps = Config::kWarpsDown * Config::kWarpsAcross;
  static constexpr int kBlockPitch = 16 * Config::kWarpsDown;
  static constexpr int kRows = kBlockPitch * Config::kRowBlocks;
  static constexpr int kWarpColumns = Config::kColumns / Config::kWarpsAcross;
  static constexpr int kStepDepth = Config::kRowBytes / sizeof(Element);

  /// Whether the weights are the tensor cores' first operand, which turns the sums around.
  static constexpr bool kSwapped = Config::kSparse || Config::kCodeBits > 0;
  using Factors = Choose<kSwapped, Mixed<typename Config::RightElement, Element>,
                         Mixed<Element, typename Config::RightElement>>;
  using Sum = SumOf<Factors>;
  /// A warp's sums are so many blocks of 16 by kSumWidth.
  static constexpr int kSumBlocks = kSwapped ? kWarpColumns / 16 : Config::kRowBlocks;
  static constexpr int kSumWidth = kSwapped ? kRows : kWarpColumns;

  static constexpr int kLeftBytes = kRows * Config::kRowBytes;
  static constexpr int kRightBytes = Config::kColumns * Config::kColumnBytes;
  static constexpr int kRingBytes = Config::kStages * Config::kStageBytes;

  /// If n is b's fast axis, its tile is made of panels: kStepDepth rows of 128 bytes.
  static constexpr int kPanelColumns = 128 / sizeof(Element);
  static constexpr int kPanelBytes = kStepDepth * 128;
};

struct Tile {
  int batch, row, column_tile;

  static KILN_INLINE Tile numbered(int number, const ProductShape& shape, int rows_per_tile) {
    if (shape.direction < 0) number = shape.tiles - 1 - number;
    const int band_row = number / shape.band_width;
    const int band = band_row / shape.row_tiles;
    return {band / shape.bands, band_row % shape.row_tiles * rows_per_tile,
            band % shape.bands * shape.band_width.value + number % shape.band_width};
  }

  /// Its packed weights for one step.
  template <class T>
  KILN_INLINE const u8* weights(const u8* packed, const ProductShape& shape, int step) const {
    const i64 slab = (T::kSpatialRank > 0 ? batch * shape.steps : 0) + step;
    const int columns = ceil_div(shape.n, T::kColumnMultiple) * T::kColumnMultiple;
    return packed + (slab * columns + column_tile * T::kColumns) * T::kColumnBytes;
  }
};

/// The steps that one of the kSplit blocks of a tile takes.
struct StepRange {
  int first, count;

  template <int kSplit>
  static KILN_INLINE StepRange of(u32 part, u32 steps) {
    const int first = part * steps / kSplit;
    return {first, int((part + 1) * steps / kSplit) - first};
  }
};

}  // namespace kiln::device
