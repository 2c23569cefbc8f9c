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

/// Readies computed values, from that channel on, to be packed for the tensor cores.
template <class C, class Value, int kWidth>
KILN_INLINE void finish_input(Value (&values)[kWidth], int channel, const FaultWord& fault) {
  using Element = typename C::Element;
  KILN_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    if (C::kInputChannels % kWidth != 0 && channel + i >= C::kInputChannels) values[i] = 0;
    if constexpr (kSame<Element, float>) values[i] = bit_cast<float>(round_to_tf32(values[i]));
  }
  if constexpr (C::kChecksInput) check_overflow<Element, kWidth>(values, fault);
}

/// A team of kThreads reads one slab of a tile's patch through the program `Input`, over [image, channel, y,
/// x], in pieces of 16 bytes. Neighbouring lanes take whichever of channels and pixels are neighbours in
/// memory.
template <class C, class Input, int kThreads>
struct PatchReader {
  using Element = typename C::Element;
  static constexpr int kPixels = C::kPatchWidth * C::kPatchHeight;
  static constexpr int kPieces = C::kSlabBytes / 16;
  static constexpr int kLanePieces = C::kReadsAlongChannels ? kPieces : 1;
  static constexpr int kRoundPixels = kThreads / kLanePieces;
  static constexpr int kRounds = ceil_div(kPixels, kRoundPixels);

  const typename Input::Args& args;
  const ConvTiles& tiles;
  ConvTile tile;
  int slab;
  u32 member = threadIdx.x;
  typename Input::Loaded loaded[kRounds][kPieces / kLanePieces];

  /// Calls visit(loaded, pixel, piece, channel, y, x) for each of this thread's pieces, even those past the
  /// patch.
  template <class Visitor>
  KILN_INLINE void for_each_piece(Visitor visit) {
    KILN_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const u32 pixel = round * kRoundPixels + member / kLanePieces;
      const int y = tile.y - tiles.top + pixel / C::kPatchWidth;
      const int x = tile.x - tiles.left + pixel % C::kPatchWidth;
      KILN_UNROLL
      for (int i = 0; i < kPieces / kLanePieces; ++i) {
        const int piece = i + member % kLanePieces;
        visit(loaded[round][i], pixel, piece, ((C::kSlabs == 1 ? 0 : slab) * kPieces + piece) * Input::kWidth,
              y, x);
      }
    }
  }

  /// Loads at clamped places need no branch, so the compiler merges those that depend only on the channel.
  KILN_INLINE void fetch() {
    constexpr int kLastPiece = (C::kInputChannels - 1) / Input::kWidth * Input::kWidth;
    for_each_piece([&](auto& into, int, int, int channel, int y, int x) {
      into = Input::fetch(args, tile.image, least(channel, kLastPiece),
                          greatest(least(y, tiles.input_height - 1), 0),
                          greatest(least(x, tiles.input_width - 1), 0));
    });
  }

  /// Calls put(pixel, piece, elements), with zeros for padding.
  template <class Put>
  KILN_INLINE void deliver(const FaultWord& fault, Put put) {
    for_each_piece([&](const auto& from, int pixel, int piece, int channel, int y, int x) {
      if (pixel >= kPixels) return;
      typename Input::Value values[Input::kWidth] = {};
      if (u32(y) < u32(tiles.input_height) && u32(x) < u32(tiles.input_width) &&
          channel < C::kInputChannels) {
        Input::value(args, from, tile.image, channel, y, x, values);
      }
      finish_input<C>(values, channel, fault);
      put(pixel, piece, pack<Element, Input::kWidth>(values));
    });
  }
};

}  // namespace kiln::device
