#include "backends/cuda/products/packing.h"

#include <algorithm>

namespace kiln::cuda {
namespace {

constexpr i64 kWidestTile = 256;

/// To nearest, with ties away from zero, as the device does it.
u32 rounded_to_tf32(u32 bits) {
  constexpr u32 kInfinity = 0x7f800000;
  if ((bits & 0x7fffffff) > kInfinity) return 0x7fc00000;
  return (bits + 0x1000) & ~u32{0x1fff};
}

/// Of each 4 * width columns, lane q of a quad gets the pairs at 2q, 8 + 2q... of the tile.
i64 column_at(i64 position, i64 width) {
  const i64 within = position % (4 * width);
  return position - within + within % 8 / 2 * width + within / 8 * 2 + within % 2;
}

/// Writes those of elements first to first + count - 1 along k that one column has.
template <class Bits>
void read_column(const Tensor& stored, const WeightMatrices& matrices, i64 matrix, i64 column, i64 tap,
                 i64 first, i64 count, Bits* to) {
  const Weights& w = matrices.source;
  const i64 group_depth = matrices.depth / w.merged_groups;
  const i64 start = w.merged_groups > 1 ? column / (matrices.columns / w.merged_groups) * group_depth : 0;
  const Bits* from = static_cast<const Bits*>(stored.data()) + w.offset + w.tap_offsets[tap] +
                     (matrix * matrices.columns + column) * w.column_stride;
  const i64 end = std::min(first + count, start + group_depth);
  for (i64 k = std::max(first, start); k < end; ++k) to[k - first] = from[(k - start) * w.depth_stride];
}

template <class Bits>
Tensor pack_tiles_of(const Tensor& stored, const WeightMatrices& matrices, const TileLayout& layout) {
  constexpr i64 kPiece = kPieceBytes / sizeof(Bits);
  const i64 step_depth = layout.row_bytes / static_cast<i64>(sizeof(Bits));
  const i64 rows = round_up(matrices.columns, i64{32});
  const i64 steps_per_tap = ceil_div(matrices.depth, step_depth);
  const i64 steps = steps_per_tap * std::ssize(matrices.source.tap_offsets);
  Extents columns(rows);
  for (i64 row = 0; row < rows; ++row) columns[row] = column_at(row, layout.run_width);

  // The last tile of a step runs on into the next step, and that of the last step into some spare rows.
  const Tensor packed(stored.dtype(), {matrices.count * steps * rows + kWidestTile, step_depth});
  Bits* to = static_cast<Bits*>(packed.data());
  for (i64 slab = 0; slab < matrices.count * steps; ++slab) {
    const i64 matrix = slab / steps;
    const i64 tap = slab % steps / steps_per_tap;
    const i64 first = slab % steps_per_tap * step_depth;
    for (i64 row = 0; row < rows; ++row, to += step_depth) {
      std::array<Bits, 128 / sizeof(Bits)> line{};
      if (columns[row] < matrices.columns)
        read_column(stored, matrices, matrix, columns[row], tap, first, step_depth, line.data());
      if constexpr (sizeof(Bits) == 4) std::ranges::transform(line, line.begin(), rounded_to_tf32);
      const i64 swizzle = (row * layout.row_bytes >> 7) & (step_depth / kPiece - 1);
      for (i64 piece = 0; piece * kPiece < step_depth; ++piece) {
        std::copy_n(&line[piece * kPiece], kPiece, to + (piece ^ swizzle) * kPiece);
      }
    }
  }
  std::fill_n(to, kWidestTile * step_depth, 0);
  return packed;
}

template <class Bits>
Tensor pack_columns_of(const Tensor& stored, const WeightMatrices& matrices, i64 depth) {
  constexpr i64 kBlock = 64;  // keeps a transposition in the cache
  const Tensor packed = Tensor::zeros(stored.dtype(), {matrices.columns, depth});
  for (i64 first = 0; first < matrices.depth; first += kBlock) {
    for (i64 column = 0; column < matrices.columns; ++column) {
      read_column(stored, matrices, 0, column, 0, first, kBlock,
                  static_cast<Bits*>(packed.data()) + column * depth + first);
    }
  }
  return packed;
}

}  // namespace

WeightMatrices WeightMatrices::of(const Product& product) {
  return {product.weights.value(), product.sliding ? product.inner_batch.value() : 1, product.n.value(),
          product.depth.value()};
}

Tensor pack_tiles(const Region& region, const WeightMatrices& matrices, const TileLayout& layout) {
  const Tensor& stored = region.buffers[matrices.source.buffer].constant;
  return (stored.dtype() == DType::F32 ? pack_tiles_of<u32> : pack_tiles_of<u16>)(stored, matrices, layout);
}

Tensor pack_columns(const Region& region, const WeightMatrices& matrices, i64 depth_multiple) {
  const Tensor& stored = region.buffers[matrices.source.buffer].constant;
  return (stored.dtype() == DType::F32
              ? pack_columns_of<u32>
              : pack_columns_of<u16>)(stored, matrices, round_up(matrices.depth, depth_multiple));
}

}  // namespace kiln::cuda
