// How a convolution is cut up for kernels/patch_conv.cuh.
#pragma once

#include "backends/cuda/families/tiled_conv.h"

namespace kiln::cuda {

struct PatchForm {
  static constexpr i64 kWidth = 16;
  static constexpr i64 kSlabBytes = 32;
  static constexpr i64 kWarp = 32;

  TiledConv conv;
  i64 warp_rows;
  i64 channel_groups, row_groups;  ///< warps across the block's channels, and down its rows
  /// Of the kWidth columns and height() rows that a block computes, these last ones are no part of its tile.
  i64 dropped_rows = 0, dropped_columns = 0;

  static i64 warp_channels(const TiledConv& conv) {
    return conv.outputs <= 8 ? 8 : conv.outputs <= 16 ? 16 : 32;
  }
  i64 warp_channels() const { return warp_channels(conv); }
  i64 threads() const { return channel_groups * row_groups * kWarp; }
  i64 channels() const { return channel_groups * warp_channels(); }
  i64 channel_blocks() const { return ceil_div(conv.outputs, channels()); }
  i64 slabs() const { return ceil_div(conv.pixel_bytes(), kSlabBytes); }
  i64 height() const { return row_groups * warp_rows; }
  i64 tile_height() const { return height() - dropped_rows; }
  i64 tile_width() const { return kWidth - dropped_columns; }
  i64 patch_width() const { return kWidth + conv.halo_columns(); }
  i64 patch_height() const { return height() + conv.halo_rows(); }
  /// Half a round of the banks apart, so that writing both planes at once meets no conflict.
  i64 plane_bytes() const { return round_up(patch_width() * patch_height() * 16, 128) + 64; }
  i64 filter_bytes() const { return conv.tap_rows * conv.tap_columns * channels() * kSlabBytes; }
  i64 stage_bytes() const { return 2 * plane_bytes() + filter_bytes(); }
  Dim tiles() const { return conv.tile_count(tile_height(), tile_width()) * channel_blocks(); }

  i64 registers(const Target& target) const;
  /// What one warp does for one tile, in the time of one mma instruction.
  double warp_time() const;

  /// As [channel block, slab, tap column, tap row, fragment of 8 outputs, lane, two words].
  Tensor pack_filters(const Region& region) const;
  /// `results` is the program that takes the sums.
  std::string settings(const Problem& problem, const ProgramCode& results, i64 blocks_per_sm) const;
};

/// What a block takes of an SM.
struct BlockSize {
  i64 threads, registers, shared_bytes;

  /// 0 if none fits.
  i64 per_sm(const Target& target) const;
};

/// For persistent blocks whose warps spend `warp_time` on each tile.
double estimate_patches(const Problem& problem, const BlockSize& block, const Dim& tiles, double warp_time);

/// The kernel's first argument and what it assumes; with text, if the input comes through its program.
ProgramCode patch_input(const TiledConv& conv, const Region& region);

}  // namespace kiln::cuda
