// Tiles of a convolution's output, and the patches of input around them.
#pragma once

#include "backends/cuda/kernels/mma.cuh"

namespace kiln::device {

struct ConvTile {
  int image, y, x;
  int channel_block;
};

struct ConvTiles {
  int count;
  Divisor across, down;
  int height, width;  ///< of the output
  int input_height, input_width;
  int top, left;  ///< padding

  /// Tiles that run at the same time share their input, or lie side by side.
  template <class C>
  KILN_INLINE ConvTile locate(int tile) const {
    const int place = u32(tile) / C::kChannelBlocks;
    const int band = place / across;
    const int image = band / down;
    return {image, (band - image * down.value) * C::kTileHeight,
            (place - band * across.value) * C::kTileWidth, int(u32(tile) % C::kChannelBlocks)};
  }
};

/// The first kThreads threads of a block read one slab of a tile's patch through the program `Input`, over
/// [image, channel, y, x], in pieces of 16 bytes. Neighbouring lanes take neighbouring pixels.
template <class C, class Input, int kThreads>
struct PatchReader {
  using Element = typename C::Element;
  static constexpr int kPixels = C::kPatchWidth * C::kPatchHeight;
  static constexpr int kRounds = ceil_div(kPixels, kThreads);
  static constexpr int kPieces = C::kSlabBytes / 16;

  const typename Input::Args& args;
  const ConvTiles& tiles;
  ConvTile tile;
  int slab;
  typename Input::Loaded loaded[kRounds][kPieces];

  /// Calls visit(round, pixel, piece, channel, y, x, inside) for each of this thread's pieces.
  template <class Visitor>
  KILN_INLINE void for_each_piece(Visitor visit) {
    KILN_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const u32 pixel = round * kThreads + threadIdx.x;
      if ((round + 1) * kThreads > kPixels && pixel >= kPixels) continue;
      const int y = tile.y - tiles.top + pixel / C::kPatchWidth;
      const int x = tile.x - tiles.left + pixel % C::kPatchWidth;
      const bool inside = u32(y) < u32(tiles.input_height) && u32(x) < u32(tiles.input_width);
      KILN_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        const int channel = ((C::kSlabs == 1 ? 0 : slab) * kPieces + piece) * Input::kWidth;
        visit(round, pixel, piece, channel, y, x, inside && channel < C::kInputChannels);
      }
    }
  }

  KILN_INLINE void fetch() {
    for_each_piece([&](int round, int, int piece, int channel, int y, int x, bool inside) {
      if (inside) loaded[round][piece] = Input::fetch(args, tile.image, channel, y, x);
    });
  }

  /// Calls put(pixel, piece, elements), with zeros for padding.
  template <class Put>
  KILN_INLINE void deliver(const FaultWord& fault, Put put) {
    for_each_piece([&](int round, int pixel, int piece, int channel, int y, int x, bool inside) {
      float values[Input::kWidth] = {};
      if (inside) Input::value(args, loaded[round][piece], tile.image, channel, y, x, values);
      KILN_UNROLL
      for (int i = 0; i < Input::kWidth; ++i) {
        if (C::kInputChannels % Input::kWidth != 0 && channel + i >= C::kInputChannels) values[i] = 0;
        if constexpr (!kIsHalf<Element>) values[i] = bit_cast<float>(round_to_tf32(values[i]));
      }
      if constexpr (C::kChecksInput) check_overflow<Element, Input::kWidth>(values, fault);
      put(pixel, piece, pack<Element, Input::kWidth>(values));
    });
  }
};

}  // namespace kiln::device
