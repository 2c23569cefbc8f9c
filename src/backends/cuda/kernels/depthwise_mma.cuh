// Depthwise convolution on tensor cores, for filters so large that ordinary multiply-adds would be the limit.
//
// For two channels and one row of taps, four neighbouring results are a product of the pixels under them and
// a banded matrix of the taps. As an operand of mma.sync, a lane then holds both channels of one pixel, and
// gets both channels of one result. So a vector of eight channels is the operands of four products as it is,
// with nothing converted or rearranged.
//
// A block keeps the taps of T::kVectors vectors of channels, one in each warp, and works through many tiles
// of pixels. The sums pass through shared memory to be stored in the order of memory, while TMA brings the
// next tile.
#pragma once

#include "backends/cuda/kernels/async_copy.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

template <class Element>
struct DepthwiseShape {
  const Element* taps;  ///< [tap y, tap x, channel]
  i32 channels, above, left, output_height, output_width;
  i32 tiles;
  Divisor slabs, tiles_across, tiles_down;
};

/// A tile is T::kBands bands of T::kBandRows rows. The 16 rows of a product are runs of four pixels: a lane's
/// two lie side by side, and neighbouring quads are in different bands. Pitches count pixels, and are such
/// that those two quads meet no bank twice.
template <class Config>
struct DepthwiseTile : Config {
  static constexpr int kVectorBytes = 16;
  static constexpr int kPixelBytes = Config::kVectors * kVectorBytes;
  static constexpr int kHeight = Config::kBands * Config::kBandRows;
  static constexpr int kWidth = 64 / Config::kBands;
  /// The groups of four pixels that lie under a run.
  static constexpr int kUnits = ceil_div(3 * Config::kStride + Config::kTapsX, 4);
  static constexpr int kInputRows = (kHeight - 1) * Config::kStride + Config::kTapsY;
  static constexpr int kInputBytes = kInputRows * Config::kInputPitch * kPixelBytes;

  using Piece = Vector<typename Config::Element, 8>;
  using Bands = u32[Config::kTapsY][kUnits][4];
  /// By row, pair of channels, and then run and channel.
  using Sums = float[Config::kBandRows][4][4];

  /// Of a thread's share of the results.
  static constexpr int kRounds = kHeight * kWidth / kWarpSize;

  /// Where four of a pixel's eight sums lie. They follow the input, in a plane for each vector.
  static KILN_INLINE u32 place_of_sums(int vector, int row, int column, int half) {
    return dynamic_shared_address() + kInputBytes +
           (vector * Config::kSumPlane + (half * kHeight + row) * Config::kSumPitch + column) * kVectorBytes;
  }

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

template <class T>
KILN_INLINE void multiply_tile(typename T::Sums& sums, const typename T::Bands& bands, int vector) {
  using Element = typename T::Element;
  const int corner = (T::first_row() * T::kInputPitch + T::first_column()) * T::kStride + threadIdx.x % 4;
  // The swizzle repeats after eight pixels.
  const auto place_of = [&](int pixel) {
    return dynamic_shared_address() + pixel / 8 * 8 * T::kPixelBytes +
           swizzled<T::kPixelBytes>((corner + pixel % 8) * T::kPixelBytes + vector * T::kVectorBytes);
  };
  KILN_UNROLL
  for (int y = 0; y < (T::kBandRows - 1) * T::kStride + T::kTapsY; ++y) {
    // The second run's units are the first's, T::kStride further on.
    typename T::Piece units[T::kUnits + T::kStride];
    KILN_UNROLL
    for (int unit = 0; unit < T::kUnits + T::kStride; ++unit)
      units[unit] = load_shared<typename T::Piece>(place_of(y * T::kInputPitch + 4 * unit));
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

template <class T>
KILN_INLINE void write_sums(const typename T::Sums& sums, int vector) {
  KILN_UNROLL
  for (int i = 0; i < T::kBandRows * 4; ++i) {
    const int run = i / 2 % 2;
    const int half = i % 2;
    const float* low = sums[i / 4][2 * half] + 2 * run;
    const float* high = sums[i / 4][2 * half + 1] + 2 * run;
    store_shared(
        T::place_of_sums(vector, T::first_row() + i / 4, T::first_column() + 4 * run + threadIdx.x % 4, half),
        float4{low[0], low[1], high[0], high[1]});
  }
}

struct TilePlace {
  int image, y, x;

  template <class T>
  static KILN_INLINE TilePlace of(int tile, const DepthwiseShape<typename T::Element>& shape) {
    const int x = take_digit(tile, shape.tiles_across) * T::kWidth;
    const int y = take_digit(tile, shape.tiles_down) * T::kHeight;
    return {tile, y, x};
  }
};

/// Threads take the vectors of a pixel, and then of the next. The epilogue is over [image, y, x, channel].
template <class T, class Epilogue>
KILN_INLINE void finish_tile(const typename Epilogue::Args& args,
                             const DepthwiseShape<typename T::Element>& shape, TilePlace tile,
                             int first_channel) {
  const int vector = threadIdx.x % T::kVectors;
  const int column = threadIdx.x / T::kVectors % T::kWidth;
  const auto row_of = [](int round) {
    return int((round * kWarpSize + threadIdx.x / T::kVectors) / T::kWidth);
  };
  const int x = least(tile.x + column, shape.output_width - 1);
  const int channel = least(first_channel + 8 * vector, shape.channels - 8);
  const bool is_inside = x == tile.x + column && channel == first_channel + 8 * vector;

  typename Epilogue::Loaded loaded[T::kRounds];
  KILN_UNROLL
  for (int round = 0; round < T::kRounds; ++round)
    loaded[round] =
        Epilogue::fetch(args, tile.image, least(tile.y + row_of(round), shape.output_height - 1), x, channel);
  __syncthreads();
  KILN_UNROLL
  for (int round = 0; round < T::kRounds; ++round) {
    const auto low = load_shared<float4>(T::place_of_sums(vector, row_of(round), column, 0));
    const auto high = load_shared<float4>(T::place_of_sums(vector, row_of(round), column, 1));
    const float results[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    if (is_inside && tile.y + row_of(round) < shape.output_height)
      Epilogue::finish(args, loaded[round], tile.image, tile.y + row_of(round), x, channel, results);
  }
}

/// Blocks go through the tiles backwards, as last_block_first() explains.
template <class Config, class Epilogue>
__global__ void __launch_bounds__(Config::kVectors* kWarpSize, Config::kBlocksPerSm)
    depthwise_mma(const __grid_constant__ typename Epilogue::Args args,
                  const __grid_constant__ TensorMap input,
                  const __grid_constant__ DepthwiseShape<typename Config::Element> shape) {
  using T = DepthwiseTile<Config>;
  const int first_channel = int(blockIdx.x) % shape.slabs * T::kVectors * 8;
  const int step = int(gridDim.x) / shape.slabs;
  const int warp = warp_index();
  const Barrier arrived{T::place_of_sums(T::kVectors, 0, 0, 0)};
  const auto start_copy = [&](int tile) {
    if (warp != 0 || tile < 0 || !is_elected_lane()) return;
    const auto [image, y, x] = TilePlace::of<T>(tile, shape);
    arrived.arrive_expecting(T::kInputBytes);
    copy_box(dynamic_shared_address(), input, arrived, first_channel, x * T::kStride - shape.left,
             y * T::kStride - shape.above, image);
  };

  if (threadIdx.x == 0) {
    prefetch(input);
    arrived.init(1);
    publish_to_async();
  }
  typename T::Bands bands;
  load_bands<T>(bands, shape, first_channel + 8 * warp);
  __syncthreads();
  take_turn();

  int tile = shape.tiles - 1 - int(blockIdx.x) / shape.slabs;
  start_copy(tile);
#pragma unroll 1
  for (u32 lap = 0; tile >= 0; tile -= step, lap ^= 1) {
    typename T::Sums sums = {};
    arrived.wait(lap);
    multiply_tile<T>(sums, bands, warp);
    publish_to_async();
    __syncthreads();  // the input has been read, and so have the last tile's sums
    start_copy(tile - step);
    write_sums<T>(sums, warp);
    finish_tile<T, Epilogue>(args, shape, TilePlace::of<T>(tile, shape), first_channel);
  }
}

}  // namespace kiln::device
