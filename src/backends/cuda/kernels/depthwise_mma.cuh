// Depthwise convolution on tensor cores, for filters so large that ordinary multiply-adds would be the limit.
//
// For two channels and one row of taps, four neighbouring results are a product of the pixels under them and
// a banded matrix of the taps. As an operand of mma.sync, a lane then holds both channels of one pixel, and
// gets both channels of one result. So a vector of eight channels is the operands of four products as it is,
// with nothing converted or rearranged.
//
// A block copies a tile of pixels to shared memory, one plane for each vector of channels. Each warp replaces
// its plane by the sums, and the block reads those back in the order of memory.
#pragma once

#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/piece_copy.cuh"
#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

template <class Element>
struct DepthwiseShape {
  const Element* input;  ///< channels last
  const Element* taps;   ///< [tap y, tap x, channel]
  i32 image_stride, row_stride, pixel_stride;
  i32 height, width, channels, above, left;
  i32 output_height, output_width;
  Divisor slabs, tiles_across, tiles_down;  ///< the digits of a block's number, fastest first
};

/// A tile is T::kBands bands of T::kBandRows rows. The 16 rows of a product are runs of four pixels: a lane's
/// two lie side by side, and neighbouring quads are in different bands. Pitches count vectors, and are such
/// that those two quads meet no bank twice.
template <class Config>
struct DepthwiseTile : Config {
  static constexpr int kThreads = Config::kVectors * kWarpSize;
  static constexpr int kHeight = Config::kBands * Config::kBandRows;
  static constexpr int kWidth = 64 / Config::kBands;
  /// The groups of four pixels that lie under a run.
  static constexpr int kUnits = ceil_div(3 * Config::kStride + Config::kTapsX, 4);
  static constexpr int kInputRows = (kHeight - 1) * Config::kStride + Config::kTapsY;
  static constexpr int kInputColumns = (kWidth - 4) * Config::kStride + 4 * kUnits;

  using Piece = Vector<typename Config::Element, 8>;
  using Bands = u32[Config::kTapsY][kUnits][4];
  /// By row, pair of channels, and then run and channel.
  using Sums = float[Config::kBandRows][4][4];

  static KILN_INLINE int quad() { return threadIdx.x % kWarpSize / 4; }
  static KILN_INLINE int first_row() { return quad() % Config::kBands * Config::kBandRows; }
  static KILN_INLINE int first_column() { return quad() / Config::kBands * 8; }
};

/// The right operands. A lane has the taps between pixel lane % 4 of each unit and result quad / 2 of the
/// run, for channel quad % 2 of each pair.
template <class T>
KILN_INLINE void load_bands(typename T::Bands& bands, const DepthwiseShape<typename T::Element>& shape,
                            int channel) {
  const u32 own_half = T::quad() % 2 == 0 ? 0xffffu : 0xffff0000u;
  KILN_UNROLL
  for (int i = 0; i < T::kTapsY * T::kUnits; ++i) {
    const int tap_y = i / T::kUnits;
    const int tap_x = 4 * (i % T::kUnits) + int(threadIdx.x % 4) - T::quad() / 2 * T::kStride;
    const auto taps = load_if<8>(is_below(tap_x, T::kTapsX) && channel < shape.channels,
                                 shape.taps + ((tap_y * T::kTapsX + tap_x) * shape.channels + channel));
    KILN_UNROLL
    for (int pair = 0; pair < 4; ++pair) bands[tap_y][i % T::kUnits][pair] = taps.words[pair] & own_half;
  }
}

/// Fills a thread's share of `plane` from the pixel (top, left) on. Padding becomes zeros.
template <class T>
KILN_INLINE void copy_plane(u32 plane, const DepthwiseShape<typename T::Element>& shape, int image, int top,
                            int left, int channel) {
  constexpr int kPixels = T::kInputRows * T::kInputColumns;
  constexpr int kRounds = ceil_div(kPixels, kWarpSize);
  const typename T::Element* corner = shape.input + (image * shape.image_stride + channel);
  const int height = channel < shape.channels ? shape.height : 0;
  PieceCopy copies[kRounds];
  KILN_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    const u32 pixel = round * kWarpSize + threadIdx.x / T::kVectors;
    const int row = pixel / T::kInputColumns;
    const int column = pixel % T::kInputColumns;
    const bool inside = is_below(top + row, height) && is_below(left + column, shape.width);
    if (round < kPixels / kWarpSize || pixel < kPixels) {
      copies[round].start(plane + (row * T::kInputPitch + column) * kPieceBytes,
                          corner + ((top + row) * shape.row_stride + (left + column) * shape.pixel_stride),
                          inside ? kPieceBytes : 0);
    }
  }
  commit_pieces();
  KILN_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    if (round * kWarpSize + threadIdx.x / T::kVectors < kPixels) copies[round].land();
  }
  wait_for_pieces<0>();
}

template <class T>
KILN_INLINE void multiply_plane(typename T::Sums& sums, const typename T::Bands& bands, u32 plane) {
  using Element = typename T::Element;
  const u32 corner =
      plane +
      ((T::first_row() * T::kInputPitch + T::first_column()) * T::kStride + threadIdx.x % 4) * kPieceBytes;
  KILN_UNROLL
  for (int y = 0; y < (T::kBandRows - 1) * T::kStride + T::kTapsY; ++y) {
    // The second run's units are the first's, T::kStride further on.
    typename T::Piece units[T::kUnits + T::kStride];
    KILN_UNROLL
    for (int unit = 0; unit < T::kUnits + T::kStride; ++unit)
      units[unit] = load_shared<typename T::Piece>(corner + (y * T::kInputPitch + 4 * unit) * kPieceBytes);
    KILN_UNROLL
    for (int i = 0; i < T::kBandRows * 4; ++i) {
      const int row = i / 4;
      const int pair = i % 4;
      const int tap_y = y - row * T::kStride;
      if (tap_y < 0 || tap_y >= T::kTapsY) continue;
      const auto pixels = [&](int unit, int run) { return units[unit + run * T::kStride].words[pair]; };
      KILN_UNROLL
      for (int unit = 0; unit + 1 < T::kUnits; unit += 2) {
        const u32 a[4] = {pixels(unit, 0), pixels(unit, 1), pixels(unit + 1, 0), pixels(unit + 1, 1)};
        multiply_add<Element>(sums[row][pair], a, bands[tap_y][unit][pair], bands[tap_y][unit + 1][pair]);
      }
      if constexpr (T::kUnits % 2 == 1) {
        constexpr int kLast = T::kUnits - 1;
        multiply_add_half_depth<Element>(sums[row][pair], pixels(kLast, 0), pixels(kLast, 1),
                                         bands[tap_y][kLast][pair]);
      }
    }
  }
}

/// Where four of a pixel's eight sums lie in their plane.
template <class T>
KILN_INLINE u32 place_of_sums(u32 plane, int row, int column, int half) {
  return plane + ((half * T::kHeight + row) * T::kSumPitch + column) * kPieceBytes;
}

template <class T>
KILN_INLINE void write_sums(u32 plane, const typename T::Sums& sums) {
  KILN_UNROLL
  for (int i = 0; i < T::kBandRows * 4; ++i) {
    const int run = i / 2 % 2;
    const int half = i % 2;
    const float* low = sums[i / 4][2 * half] + 2 * run;
    const float* high = sums[i / 4][2 * half + 1] + 2 * run;
    store_shared(
        place_of_sums<T>(plane, T::first_row() + i / 4, T::first_column() + 4 * run + threadIdx.x % 4, half),
        float4{low[0], low[1], high[0], high[1]});
  }
}

/// The epilogue is over [image, y, x, channel].
template <class Config, class Epilogue>
__global__ void __launch_bounds__(Config::kVectors* kWarpSize, Config::kBlocksPerSm)
    depthwise_mma(const __grid_constant__ typename Epilogue::Args args,
                  const __grid_constant__ DepthwiseShape<typename Config::Element> shape) {
  using T = DepthwiseTile<Config>;
  int image = last_block_first();
  const int first_channel = take_digit(image, shape.slabs) * T::kVectors * 8;
  const int x = take_digit(image, shape.tiles_across) * T::kWidth;
  const int y = take_digit(image, shape.tiles_down) * T::kHeight;
  const auto plane_of = [](int vector) {
    return dynamic_shared_address() + vector * T::kPlane * kPieceBytes;
  };
  // A thread multiplies its warp's vector, and moves that which its place in the block gives.
  const int warp = warp_index();
  const int vector = threadIdx.x % T::kVectors;
  const int channel = first_channel + 8 * vector;

  typename T::Bands bands;
  load_bands<T>(bands, shape, first_channel + 8 * warp);
  take_turn();
  copy_plane<T>(plane_of(vector), shape, image, y * T::kStride - shape.above, x * T::kStride - shape.left,
                channel);
  __syncthreads();
  typename T::Sums sums = {};
  multiply_plane<T>(sums, bands, plane_of(warp));
  __syncwarp();
  write_sums<T>(plane_of(warp), sums);

  constexpr int kRounds = T::kHeight * T::kWidth / kWarpSize;
  const auto row_of = [](int round) {
    return int((round * kWarpSize + threadIdx.x / T::kVectors) / T::kWidth);
  };
  const int column = threadIdx.x / T::kVectors % T::kWidth;
  const int own_x = least(x + column, shape.output_width - 1);
  const int own_channel = least(channel, shape.channels - 8);
  typename Epilogue::Loaded loaded[kRounds];
  KILN_UNROLL
  for (int round = 0; round < kRounds; ++round)
    loaded[round] =
        Epilogue::fetch(args, image, least(y + row_of(round), shape.output_height - 1), own_x, own_channel);
  __syncthreads();
  if (own_x != x + column || own_channel != channel) return;
  KILN_UNROLL
  for (int round = 0; round < kRounds && y + row_of(round) < shape.output_height; ++round) {
    const auto low = load_shared<float4>(place_of_sums<T>(plane_of(vector), row_of(round), column, 0));
    const auto high = load_shared<float4>(place_of_sums<T>(plane_of(vector), row_of(round), column, 1));
    const float results[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    Epilogue::finish(args, loaded[round], image, y + row_of(round), own_x, own_channel, results);
  }
}

}  // namespace kiln::device
