// What the convolutions that load a patch of input once for all taps have in common.
#pragma once

#include <algorithm>

#include "backends/cuda/codegen/program_code.h"
#include "backends/cuda/family.h"
#include "compiler/layout.h"

namespace kiln::cuda {

/// On wgmma: kernels/strip_conv.cuh.
std::vector<Proposal> strip_conv(const Problem& problem);
/// On mma.sync: kernels/patch_conv.cuh.
std::vector<Proposal> patch_conv(const Problem& problem);

/// Whether this conv runs on tensor cores and its weights are no codes, so that a rewrite may add them up.
bool multiplies_floats(const Node& conv, const Target& target);

/// An ungrouped two-dimensional convolution of stride 1 with a filter of static shape.
struct TiledConv {
  static std::optional<TiledConv> of(const Node& conv, const Target& target);

  const Node* node;
  DType dtype;          ///< of the input
  i64 inputs, outputs;  ///< channels
  i64 tap_rows, tap_columns;
  i64 row_dilation, column_dilation;

  i64 element_bytes() const { return static_cast<i64>(bytes_of(dtype)); }
  i64 pixel_bytes() const { return inputs * element_bytes(); }
  /// How much larger a patch is than its tile.
  i64 halo_rows() const { return (tap_rows - 1) * row_dilation; }
  i64 halo_columns() const { return (tap_columns - 1) * column_dilation; }

  Dim tile_count(i64 tile_height, i64 tile_width) const;
  /// Whether coordinates and the number of tiles, however small, fit 32 bits.
  Dim coordinates_fit() const;
  /// A device::ConvTiles.
  Argument tiles(i64 tile_height, i64 tile_width, i64 channel_blocks) const;
  /// The settings that kernels/conv_tiles.cuh reads, but for those of the tile and the patch.
  std::vector<Setting> settings(const Region& region) const;
};

/// The time of a layer for one pixel, at the device's rates.
double seconds_per_pixel(const Target& target, DType dtype, i64 channels_moved, i64 multiply_adds);

/// Channels last, with pixels that start at multiples of 16 bytes.
Layout pixel_layout(const Node& conv, int operand);
/// The input, if it is a channels-last array whose pixels start at multiples of 16 bytes.
std::optional<Strided> aligned_pixels(const Region& region);
bool are_aligned_pixels(const Strided& array, const Type& type);

/// Whether the input's program loads neighbouring channels from neighbouring places, as opposed to planes.
bool reads_along_channels(const Region& region);

/// For a program over [image, channel, y, x], in vectors of channels.
ProgramCode print_channel_vectors(const Program& program, const Region& region, i64 width);

/// At most `count` forms, those of the least estimated time.
template <class Form>
std::vector<Form> cheapest(std::vector<std::pair<double, Form>> ranked, std::size_t count) {
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Form>::first);
  std::vector<Form> forms;
  for (std::size_t i = 0; i < std::min(ranked.size(), count); ++i) forms.push_back(ranked[i].second);
  return forms;
}

/// Reads a constant filter for packing.
class FilterReader {
 public:
  static bool can_read(const Region& region);
  explicit FilterReader(const Region& region);

  /// Copies `count` bytes of the input channels of one tap. Whatever lies outside the filter is left as it
  /// is. Floats are rounded to TF32.
  void copy(std::byte* to, i64 output, i64 tap_row, i64 tap_column, i64 first_byte, i64 count) const;

 private:
  Tensor elements_;
  i64 offset_;
  Extents shape_, strides_;
};

}  // namespace kiln::cuda
