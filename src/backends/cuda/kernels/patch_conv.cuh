// Stride-1 convolution on mma.sync, for every GPU with tensor cores.
//
// A persistent block takes tiles 16 pixels wide, 32 bytes of input channels at a time. A stage holds the
// patch of input around the tile and that slab of the filter. Each warp keeps the sums of a few rows of the
// tile, and one row of the patch, once in registers, serves every row of taps. The filter's columns are
// ordered so that a thread ends up with neighbouring channels, which it stores without a trip through shared
// memory. The settings `C` are described in families/patch_form.h.
#pragma once

#include "backends/cuda/kernels/conv_tiles.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/piece_copy.cuh"

namespace kiln::device {

/// A stage has one plane of pixels for each half of the slab, so that any eight neighbours lie side by side.
template <class C>
KILN_INLINE u32 patch_place(u32 stage, int pixel, int half) {
  return stage + half * C::kPlaneBytes + pixel * 16;
}

/// Copies patches of a channels-last array.
template <class C>
struct ArrayPatches {
  using Element = typename C::Element;
  struct Args {
    const Element* pixels;
    i64 image_stride, row_stride;
    int pixel_stride;
  };
  static constexpr int kPixels = C::kPatchWidth * C::kPatchHeight;
  static constexpr int kPixelBytes = C::kInputChannels * sizeof(Element);
  static constexpr int kRounds = ceil_div(2 * kPixels, C::kThreads);

  /// Where this thread's pieces of a tile's first slab lie; null for padding.
  struct Place {
    const u8* pieces[kRounds];
  };

  const Args& args;
  const ConvTiles& tiles;
  const Place& place;
  int slab;
  PieceCopy copies[kRounds];

  static KILN_INLINE u32 pixel_of(int round) { return round * C::kThreads / 2 + threadIdx.x / 2; }
  static KILN_INLINE int half() { return threadIdx.x % 2; }
  static KILN_INLINE bool has_piece(int round) { return round + 1 < kRounds || pixel_of(round) < kPixels; }

  static KILN_INLINE Place place_of(const Args& args, const ConvTiles& tiles, const ConvTile& tile) {
    const Element* image = args.pixels + tile.image * args.image_stride;
    Place place;
    KILN_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int y = tile.y - tiles.top + pixel_of(round) / C::kPatchWidth;
      const int x = tile.x - tiles.left + pixel_of(round) % C::kPatchWidth;
      const Element* pixel = image + (y * args.row_stride + i64{x} * args.pixel_stride);
      const bool inside = u32(y) < u32(tiles.input_height) && u32(x) < u32(tiles.input_width);
      place.pieces[round] = inside ? reinterpret_cast<const u8*>(pixel) + half() * kPieceBytes : nullptr;
    }
    return place;
  }

  KILN_INLINE void start(u32 stage, int round) {
    const int left = kPixelBytes - slab * C::kSlabBytes - half() * kPieceBytes;
    const int bytes = kPixelBytes % C::kSlabBytes == 0 ? kPieceBytes : greatest(least(left, kPieceBytes), 0);
    if (has_piece(round)) {
      const bool reads = place.pieces[round] != nullptr && bytes > 0;
      const void* from =
          reads ? place.pieces[round] + slab * C::kSlabBytes : static_cast<const void*>(args.pixels);
      copies[round].start(patch_place<C>(stage, pixel_of(round), half()), from, reads ? bytes : 0);
    }
  }
  KILN_INLINE void land(u32, const FaultWord&) const {
    KILN_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if (has_piece(round)) copies[round].land();
    }
  }
};

/// Reads patches through a program. The values wait in registers while the stage before is multiplied.
template <class C, class Input>
struct ProgramPatches : PatchReader<C, Input, C::kThreads> {
  using Args = typename Input::Args;
  using Place = ConvTile;
  static constexpr int kRounds = 1;

  static KILN_INLINE Place place_of(const Args&, const ConvTiles&, const ConvTile& tile) { return tile; }
  KILN_INLINE void start(u32, int) { this->fetch(); }
  KILN_INLINE void land(u32 stage, const FaultWord& fault) {
    this->deliver(fault, [&](int pixel, int half, const auto& piece) {
      store_shared(patch_place<C>(stage, pixel, half), piece);
    });
  }
};

template <class C>
struct FilterSlab {
  static constexpr int kRounds = ceil_div(C::kFilterBytes, C::kThreads* kPieceBytes);
  const u8* filters;
  int number;  ///< among the slabs of all channel blocks
  PieceCopy copies[kRounds];

  static KILN_INLINE int byte_of(int round) { return (round * C::kThreads + threadIdx.x) * kPieceBytes; }
  static KILN_INLINE bool has_piece(int round) {
    return round + 1 < kRounds || byte_of(round) < C::kFilterBytes;
  }

  KILN_INLINE void start(u32 stage, int round) {
    const u8* from = filters + i64{number} * C::kFilterBytes + byte_of(round);
    if (has_piece(round)) copies[round].start(stage + 2 * C::kPlaneBytes + byte_of(round), from);
  }
  KILN_INLINE void land() const {
    KILN_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if (has_piece(round)) copies[round].land();
    }
  }
};

/// One warp's part of a tile: kWarpRows rows of 16 pixels, by kWarpChannels channels.
template <class C>
struct WarpTile {
  using Element = typename C::Element;
  static constexpr int kFragments = C::kWarpChannels / 8;
  using Types = Mixed<Element, typename C::Filter>;
  using Sums = WarpSums<Types, C::kWarpChannels, C::kHalfSums>;
  static constexpr int kPatchRows = C::kWarpRows + (C::kTapRows - 1) * C::kRowDilation;
  static constexpr int kSteps = C::kTapColumns * kPatchRows;

  int lane = threadIdx.x % kWarpSize;
  int channel_group = threadIdx.x / kWarpSize % C::kChannelGroups;
  int first_row = threadIdx.x / kWarpSize / C::kChannelGroups * C::kWarpRows;
  Sums sums[C::kWarpRows];

  /// Calls between(step) before each of kSteps parts of the work.
  template <class Between>
  KILN_INLINE void multiply(u32 stage, Between between) {
    const u32 pixels = patch_place<C>(stage, first_row * C::kPatchWidth + lane % 16, lane / 16);
    const u32 filters = stage + 2 * C::kPlaneBytes + (channel_group * kFragments * kWarpSize + lane) * 8;
#pragma unroll(C::kTapColumns <= 3 ? C::kTapColumns : 1)
    for (int column = 0; column < C::kTapColumns; ++column) {
      uint2 taps[C::kTapRows][kFragments];
      KILN_UNROLL
      for (int i = 0; i < C::kTapRows * kFragments; ++i) {
        const int tap = column * C::kTapRows + i / kFragments;
        const int fragment = tap * C::kChannelGroups * kFragments + i % kFragments;
        taps[i / kFragments][i % kFragments] = load_shared<uint2>(filters + fragment * kWarpSize * 8);
      }
      KILN_UNROLL
      for (int row = 0; row < kPatchRows; ++row) {
        between(column * kPatchRows + row);
        if (row % C::kRowDilation >= C::kWarpRows) continue;  // no tap reaches it
        u32 inputs[4];
        load_matrices(inputs, pixels + (row * C::kPatchWidth + column * C::kColumnDilation) * 16);
        round_operand<Element>(inputs);
        KILN_UNROLL
        for (int i = 0; i < C::kTapRows * kFragments; ++i) {
          const int output_row = row - i / kFragments * C::kRowDilation;
          if (output_row < 0 || output_row >= C::kWarpRows) continue;
          const uint2 tap = taps[i / kFragments][i % kFragments];
          multiply_add<Types>(sums[output_row].words + i % kFragments * Sums::kWordsPerEight, inputs, tap.x,
                              tap.y);
        }
      }
    }
  }

  /// Calls visit(loaded, row, column, channel, sums) for each of this thread's vectors of a tile at that
  /// place in a picture of that size, with what the program P loads for it.
  template <class P, class Visitor>
  KILN_INLINE void for_each_vector(const typename P::Args& args, const ConvTile& tile, int height, int width,
                                   Visitor visit) const {
    const int channel =
        (tile.channel_block * C::kChannelGroups + channel_group) * C::kWarpChannels + lane % 4 * P::kWidth;
    if (channel >= C::kOutputChannels) return;
    const auto row_of = [&](int piece) { return first_row + piece / 2; };
    const auto column_of = [&](int piece) { return piece % 2 * 8 + lane / 4; };
    KILN_UNROLL
    for (int first = 0; first < 2 * C::kWarpRows; first += C::kBatch) {
      // Loads at clamped places need no branch, so the compiler merges those that depend only on the channel.
      typename P::Loaded loaded[C::kBatch];
      KILN_UNROLL
      for (int i = 0; i < C::kBatch; ++i) {
        loaded[i] = P::fetch(args, tile.image, channel, least<u32>(tile.y + row_of(first + i), height - 1),
                             least<u32>(tile.x + column_of(first + i), width - 1));
      }
      KILN_UNROLL
      for (int i = 0; i < C::kBatch; ++i) {
        const int piece = first + i;
        SumOf<Types> values[P::kWidth];
        KILN_UNROLL
        for (int v = 0; v < P::kWidth; ++v) values[v] = sums[piece / 2][v / 2 * 4 + piece % 2 * 2 + v % 2];
        visit(loaded[i], row_of(piece), column_of(piece), channel, values);
      }
    }
  }

  template <class Epilogue>
  KILN_INLINE void finish(const typename Epilogue::Args& args, const ConvTiles& tiles,
                          const ConvTile& tile) const {
    const int bottom = C::kTileIsTrimmed ? least(tiles.height, tile.y + C::kTileHeight) : tiles.height;
    const int right = C::kTileIsTrimmed ? least(tiles.width, tile.x + C::kTileWidth) : tiles.width;
    for_each_vector<Epilogue>(args, tile, tiles.height, tiles.width,
                              [&](const auto& loaded, int row, int column, int channel, const auto& values) {
                                const int y = tile.y + row, x = tile.x + column;
                                if (y < bottom && x < right)
                                  Epilogue::finish(args, loaded, tile.image, channel, y, x, values);
                              });
  }
};

/// Calls finish(warp, tile) with the sums of each of this block's tiles.
template <class C, class Patches, class Finish>
KILN_INLINE void run_patches(const typename Patches::Args& input, const u8* filters, const ConvTiles& tiles,
                             const FaultWord& fault, Finish finish) {
  u32 stage = dynamic_shared_address();
  u32 other_stage = stage + C::kStageBytes;
  typename Patches::Place place;
  int first_filter_slab;
  const auto go_to = [&](int number) {
    const ConvTile tile = tiles.locate<C>(number);
    place = Patches::place_of(input, tiles, tile);
    first_filter_slab = tile.channel_block * C::kSlabs;
  };
  // Loads a slab during the first steps of `work`. In a burst, the copies would hold up its reads of shared
  // memory, and the tensor cores with them.
  const auto load_during = [&](u32 into, bool wanted, int slab, auto work) {
    constexpr int kRounds = Patches::kRounds + FilterSlab<C>::kRounds;
    Patches patches{input, tiles, place, slab};
    FilterSlab<C> filter{filters, first_filter_slab + slab};
    work([&](int step) {
      KILN_UNROLL
      for (int round = 0; round < kRounds; ++round) {
        if (!wanted || step != round * WarpTile<C>::kSteps * 2 / 3 / kRounds) continue;
        round < Patches::kRounds ? patches.start(into, round) : filter.start(into, round - Patches::kRounds);
      }
    });
    commit_pieces();
    if (wanted) {
      patches.land(into, fault);
      filter.land();
    }
  };

  go_to(blockIdx.x);
  take_turn();
  load_during(stage, true, 0, [](auto between) {
    KILN_UNROLL
    for (int step = 0; step < WarpTile<C>::kSteps; ++step) between(step);
  });
  for (int tile = blockIdx.x; tile < tiles.count; tile += gridDim.x) {
    WarpTile<C> warp;
#pragma unroll 1
    for (int slab = 0; slab < C::kSlabs; ++slab) {
      const bool last = slab + 1 == C::kSlabs;
      if (last) go_to(tile + gridDim.x);
      wait_for_pieces<0>();
      __syncthreads();
      load_during(other_stage, !last || tile + gridDim.x < tiles.count, last ? 0 : slab + 1,
                  [&](auto between) { warp.multiply(stage, between); });
      const u32 used = stage;
      stage = other_stage;
      other_stage = used;
    }
    finish(warp, tiles.locate<C>(tile));
  }
}

/// The input is a channels-last array, or comes through a program.
template <class C, class... Input>
struct PatchSource {
  using Type = ArrayPatches<C>;
};
template <class C, class Input>
struct PatchSource<C, Input> {
  using Type = ProgramPatches<C, Input>;
};
template <class C, class... Input>
using PatchesOf = typename PatchSource<C, Input...>::Type;

template <class C, class Epilogue, class... Input>
__global__ void __launch_bounds__(C::kThreads, C::kBlocksPerSm)
    patch_conv(const __grid_constant__ typename PatchesOf<C, Input...>::Args input, const u8* filters,
               const __grid_constant__ ConvTiles tiles,
               const __grid_constant__ typename Epilogue::Args epilogue,
               const __grid_constant__ FaultWord fault) {
  run_patches<C, PatchesOf<C, Input...>>(input, filters, tiles, fault,
                                         [&](const WarpTile<C>& warp, const ConvTile& tile) {
                                           warp.template finish<Epilogue>(epilogue, tiles, tile);
                                         });
}

}  // namespace kiln::device
