// The strip convolution's epilogue. A thread holds the sums of two channels for many pixels, while memory
// wants many channels of one pixel. So the work that depends only on the channel (`Early`: bias, activation)
// is done in place, the values are turned around through shared memory, and the rest (`Late`: residuals,
// stores) is done on vectors.
#pragma once

#include "backends/cuda/kernels/codes.cuh"
#include "backends/cuda/kernels/conv_tiles.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace kiln::device {

inline constexpr int kStagingBytes = 16384;

template <class C>
using StripOperands = Mixed<typename C::Filter, typename C::Element>;
/// A thread's.
template <class C>
using StripSums = SumOf<StripOperands<C>>[C::kPixels / 2];

/// Finds overflows with no branch, which would cost a strip more than the arithmetic does. Rounding toward
/// zero keeps a finite value finite, so the two roundings differ by infinity just where one overflowed. For a
/// value that was infinite already they differ by NaN, which a maximum ignores.
template <class T>
struct OverflowWatch {
  u32 gaps = 0;

  KILN_INLINE void see(const float* values, const Vector<T, 8>& rounded) {
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      asm("{ .reg .b32 gap; cvt.rz%4x2.f32 gap, %2, %1; sub%4x2 gap, %3, gap; max.xorsign.abs%4x2 %0, %0, "
          "gap; }"
          : "+r"(gaps)
          : "f"(values[2 * i]), "f"(values[2 * i + 1]), "r"(rounded.words[i]), "C"(kPtxType<T>));
    }
  }
  KILN_INLINE bool saw_overflow() const { return has_infinity<T>(gaps); }
};

template <class C, class Early, class Late>
struct StripEpilogue {
  using Staged = typename C::Staged;
  using Sum = SumOf<StripOperands<C>>;
  static constexpr bool kStagesCodes = sizeof(Staged) == 1;
  static constexpr int kWidth = Late::kWidth;  // the channels of one piece
  static constexpr int kPixelPieces = 64 / kWidth;
  static constexpr int kLineBytes = kStagesCodes ? 64 : 128;
  static constexpr int kChunkPixels = least<int>(kStagingBytes / (64 * sizeof(Staged)), kWarpgroupSize);
  static constexpr int kChunks = ceil_div(C::kPixels, kChunkPixels);
  static constexpr int kChunkSlots = kChunkPixels * kPixelPieces / kWarpgroupSize;  // pieces for each thread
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
  /// Which of the 64 rows this thread's upper or lower sums stand for. Matrices are turned in elements of 16
  /// bits, so for codes the filter's rows are ordered to give a thread two neighbours.
  static KILN_INLINE int sum_row(int half) {
    const int quad = thread() % kWarpSize / 4;
    return thread() / kWarpSize * 16 + (kStagesCodes ? 2 * quad + half : quad + 8 * half);
  }
  KILN_INLINE int channel_of(int row) const { return tile.channel_block * kRowChannels + row % kRowChannels; }
  KILN_INLINE int own_channel(int half) const {
    return least(channel_of(sum_row(half)), C::kOutputChannels - 1);
  }

  /// A line for each pixel. Floats take two planes of lines, of which the second is swizzled once more, so
  /// that pieces of 32 bytes meet no conflict.
  KILN_INLINE u32 staged_at(int pixel, int row) const {
    const int byte = row * sizeof(Staged);
    const int plane = byte / kLineBytes;
    return staging + (swizzled<kLineBytes>((plane * kChunkPixels + pixel) * kLineBytes + byte % kLineBytes) ^
                      plane * 16);
  }

  /// Issues loads that can fly while the products run.
  KILN_INLINE void fetch_ahead() {
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) per_channel[half] = Early::fetch(early, own_channel(half));
    if constexpr (C::kFetchesAhead) fetch(0);
  }

  KILN_INLINE void run(const StripSums<C>& sums) {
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

  KILN_INLINE float early_value(Sum sum, int half) const {
    float value[1];
    Early::value(early, per_channel[half], own_channel(half), value, {sum});
    return value[0];
  }

  /// Calls visit(pixel, values) for each 16 pixels of a chunk, with this thread's eight results of `Early`.
  template <class Visitor>
  KILN_INLINE void for_each_early(const StripSums<C>& sums, int chunk, Visitor visit) const {
    KILN_UNROLL
    for (int pixel = 0; pixel < kChunkPixels; pixel += 16) {
      if (chunk * kChunkPixels + pixel >= C::kPixels) break;
      float values[8];
      KILN_UNROLL
      for (int i = 0; i < 8; ++i)
        values[i] = early_value(sums[(chunk * kChunkPixels + pixel) / 2 + i], i / 2 % 2);
      visit(pixel, values);
    }
  }

  KILN_INLINE void stage(const StripSums<C>& sums, int chunk) const {
    const int lane = thread() % kWarpSize;
    if constexpr (kStagesCodes) {
      const u32 row_start = staged_at(lane % 16, thread() / kWarpSize * 16);
      for_each_early(sums, chunk, [&](int pixel, const float* v) {
        const Saturating by_pixel[8] = {{v[0]}, {v[2]}, {v[1]}, {v[3]}, {v[4]}, {v[6]}, {v[5]}, {v[7]}};
        store_matrices_transposed(row_start + pixel * kLineBytes, pack<Staged, 8>(by_pixel).words);
      });
    } else if constexpr (kIsHalf<Staged>) {
      const u32 row_start = staged_at(lane / 16 * 8 + lane % 8, thread() / kWarpSize * 16 + lane / 8 % 2 * 8);
      OverflowWatch<Staged> watch;
      for_each_early(sums, chunk, [&](int pixel, const float* values) {
        const Vector<Staged, 8> rounded = pack<Staged, 8>(values);
        watch.see(values, rounded);
        store_matrices_transposed(row_start + pixel * kLineBytes, rounded.words);
      });
      if (C::kChecksStaged && watch.saw_overflow()) fault.report_overflow();
    } else {
      for_each_early(sums, chunk, [&](int pixel, const float* values) {
        KILN_UNROLL
        for (int i = 0; i < 8; ++i) {
          store_shared(staged_at(lane % 4 * 2 + i % 2, sum_row(i / 2 % 2)) + (pixel + i / 4 * 8) * kLineBytes,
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
        visit(i, staged_at(own_pixel, row) + pixels_before * kLineBytes, channel, y, x);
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
      uint4 parts[kWidth * sizeof(Staged) / 16];
      KILN_UNROLL
      for (int part = 0; part < sizeof(parts) / 16; ++part)
        parts[part] = load_shared<uint4>(address ^ part * 16);
      Vector<Staged, kWidth> piece;
      memcpy(&piece, parts, sizeof(piece));
      Staged values[kWidth];
      KILN_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) values[lane] = piece[lane];
      Late::finish(late, loaded[batch % 2][i], tile.image, channel, y, x, values);
    });
  }
};

}  // namespace kiln::device
