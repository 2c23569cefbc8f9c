// The strip convolution's epilogue. A thread holds the sums of two channels for many pixels, while memory
// wants many channels of one pixel. So the work that depends only on the channel (`Early`: bias, activation)
// is done in place, the values are turned around through shared memory, and the rest (`Late`: residuals,
// stores) is done on vectors.
#pragma once

#include "backends/cuda/kernels/conv_tiles.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace kiln::device {

inline constexpr int kStagingBytes = 16384;

/// Keeps the greatest magnitudes among rounded values, at one instruction for two. Only if one is infinite
/// need the values be checked for an overflow.
template <class T>
struct InfinityWatch {
  u32 peaks = 0;

  KILN_INLINE void see(const Vector<T, 8>& values) {
    KILN_UNROLL
    for (const u32 pair : values.words) {
      if constexpr (kSame<T, f16>) {
        asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(peaks) : "r"(pair));
      } else {
        asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(peaks) : "r"(pair));
      }
    }
  }
  KILN_INLINE bool saw_infinity() const {
    return (peaks & 0x7fff) >= T::kInfinity || (peaks >> 16 & 0x7fff) >= T::kInfinity;
  }
};

template <class C, class Early, class Late>
struct StripEpilogue {
  using Staged = typename C::Staged;
  static constexpr int kWidth = Late::kWidth;  // the channels of one 16-byte piece
  static constexpr int kPixelPieces = 64 / kWidth;
  static constexpr int kChunkPixels = kStagingBytes / 16 / kPixelPieces;
  static constexpr int kChunks = ceil_div(C::kPixels, kChunkPixels);
  static constexpr int kChunkSlots = kStagingBytes / 16 / kWarpgroupSize;  // pieces for each thread
  static constexpr int kChunkBatches = kChunkSlots / C::kBatch;
  static constexpr int kRowChannels = 64 / C::kRowsPacked;

  const typename Early::Args& early;
  const typename Late::Args& late;
  const FaultWord& fault;
  const ConvTiles& tiles;
  ConvTile tile;
  u32 staging;
  NamedBarrier group;
  typename Early::Loaded per_channel[2];
  typename Late::Loaded loaded[2][C::kBatch];  // one batch loads while the other is finished

  static KILN_INLINE int thread() { return threadIdx.x % kWarpgroupSize; }
  /// Which of wgmma's 64 rows this thread's upper or lower sums are in.
  static KILN_INLINE int sum_row(int half) {
    return thread() / kWarpSize * 16 + thread() % kWarpSize / 4 + 8 * half;
  }
  KILN_INLINE int channel_of(int row) const { return tile.channel_block * kRowChannels + row % kRowChannels; }
  KILN_INLINE int own_channel(int half) const {
    return least(channel_of(sum_row(half)), C::kOutputChannels - 1);
  }

  /// Rows of 128 bytes: one plane of them for 16-bit values, two for floats.
  KILN_INLINE u32 staged_at(int pixel, int row) const {
    const int byte = row * sizeof(Staged);
    return staging + swizzled<128>((byte / 128 * kChunkPixels + pixel) * 128 + byte % 128);
  }

  /// Issues loads that can fly while the products run.
  KILN_INLINE void fetch_ahead() {
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) per_channel[half] = Early::fetch(early, own_channel(half));
    if constexpr (C::kFetchesAhead) fetch(0);
  }

  KILN_INLINE void run(const float (&sums)[C::kPixels / 2]) {
    KILN_UNROLL
    for (int batch = 0; batch < kChunks * kChunkBatches; ++batch) {
      const bool starts_chunk = batch % kChunkBatches == 0;
      if (starts_chunk) {
        group.sync();
        stage(sums, batch / kChunkBatches);
      }
      if (batch == 0 && !C::kFetchesAhead) fetch(0);
      if (batch + 1 < kChunks * kChunkBatches) fetch(batch + 1);
      if (starts_chunk) group.sync();
      finish(batch);
    }
  }

  /// Calls visit(pixel, values) for each 16 pixels of a chunk, with this thread's eight results of `Early`.
  template <class Visitor>
  KILN_INLINE void for_each_early(const float (&sums)[C::kPixels / 2], int chunk, Visitor visit) const {
    KILN_UNROLL
    for (int pixel = 0; pixel < kChunkPixels; pixel += 16) {
      if (chunk * kChunkPixels + pixel >= C::kPixels) break;
      float values[8];
      KILN_UNROLL
      for (int i = 0; i < 8; ++i) {
        const float sum[1] = {sums[(chunk * kChunkPixels + pixel) / 2 + i]};
        float value[1];
        Early::value(early, per_channel[i / 2 % 2], own_channel(i / 2 % 2), value, sum);
        values[i] = value[0];
      }
      visit(pixel, values);
    }
  }

  KILN_INLINE void stage(const float (&sums)[C::kPixels / 2], int chunk) const {
    const int lane = thread() % kWarpSize;
    if constexpr (kIsHalf<Staged>) {
      const u32 row_start = staged_at(lane / 16 * 8 + lane % 8, thread() / kWarpSize * 16 + lane / 8 % 2 * 8);
      InfinityWatch<Staged> watch;
      for_each_early(sums, chunk, [&](int pixel, const float* values) {
        const Vector<Staged, 8> rounded = pack<Staged, 8>(values);
        watch.see(rounded);
        store_matrices_transposed(row_start + pixel * 128, rounded.words);
      });
      if (C::kChecksStaged && __builtin_expect(watch.saw_infinity(), false)) {
        for_each_early(sums, chunk,
                       [&](int, const float* values) { check_overflow<Staged, 8>(values, fault); });
      }
    } else {
      for_each_early(sums, chunk, [&](int pixel, const float* values) {
        KILN_UNROLL
        for (int i = 0; i < 8; ++i) {
          store_shared(staged_at(lane % 4 * 2 + i % 2, sum_row(i / 2 % 2)) + (pixel + i / 4 * 8) * 128,
                       values[i]);
        }
      });
    }
  }

  /// Calls visit(i, address, channel, y, x) for each piece of the batch that lies in the output. Neighbouring
  /// lanes take whichever of channels and pixels are neighbours in memory.
  template <class Visitor>
  KILN_INLINE void for_each_piece(int batch, Visitor visit) {
    constexpr int kLanePixels = C::kLanesAlongPixels ? kChunkPixels : kWarpgroupSize / kPixelPieces;
    const int own_pixel = C::kLanesAlongPixels ? thread() % kLanePixels : thread() / kPixelPieces;
    const int own_piece = C::kLanesAlongPixels ? thread() / kLanePixels : thread() % kPixelPieces;
    KILN_UNROLL
    for (int i = 0; i < C::kBatch; ++i) {
      const int slot = batch % kChunkBatches * C::kBatch + i;
      const int pixels_before = C::kLanesAlongPixels ? 0 : slot * kLanePixels;
      const int row =
          (own_piece + (C::kLanesAlongPixels ? slot * (kWarpgroupSize / kLanePixels) : 0)) * kWidth;
      const int first = batch / kChunkBatches * kChunkPixels + pixels_before;
      if (first >= C::kPixels) break;
      const int channel = channel_of(row);
      const int y = tile.y + (first / 8 + own_pixel / 8) * C::kRowsPacked + row / kRowChannels;
      const int x = tile.x + own_pixel % 8;
      if ((first + kLanePixels <= C::kPixels || first + own_pixel < C::kPixels) &&
          channel < C::kOutputChannels && y < tiles.height && x < tiles.width) {
        visit(i, staged_at(own_pixel, row) + pixels_before * 128, channel, y, x);
      }
    }
  }

  KILN_INLINE void fetch(int batch) {
    for_each_piece(batch, [&](int i, u32, int channel, int y, int x) {
      loaded[batch % 2][i] = Late::fetch(late, tile.image, channel, y, x);
    });
  }

  KILN_INLINE void finish(int batch) {
    for_each_piece(batch, [&](int i, u32 address, int channel, int y, int x) {
      const auto piece = bit_cast<Vector<Staged, kWidth>>(load_shared<uint4>(address));
      Staged values[kWidth];
      KILN_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) values[lane] = piece[lane];
      Late::finish(late, loaded[batch % 2][i], tile.image, channel, y, x, values);
    });
  }
};

}  // namespace kiln::device
