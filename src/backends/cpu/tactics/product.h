// What matmul and convolution share: a batch of products, computed a tile at a time on all threads, with the
// epilogue run on each tile while it is in cache.
#pragma once

#include <algorithm>

#include "backends/cpu/simd/row_product.h"
#include "backends/cpu/tactics/epilogue.h"
#include "backends/cpu/tactics/pairing.h"

namespace kiln::cpu {

/// A constant right operand, batch after batch.
struct PackedWeights {
  Tensor panels;
  std::optional<Pairing> pairing;
};

/// Where a right operand's elements are. Its rows come in runs, one for each tap of a filter.
struct RightOperand {
  Panels panels;
  i64 batches = 1;
  /// The offset of a batch follows from these, as an index does from its digits.
  Extents batch_extents, batch_strides;
  Extents run_offsets{0};
  simd::Strides strides{};

  /// The first element of some panels of one batch.
  const f32* start(const f32* data, i64 batch, Range range) const;
  /// Packs those panels.
  void pack(f32* packed, const f32* data, i64 batch, Range range) const;
  PackedWeights packed(const f32* data, bool in_pairs) const;
};

/// The offset of the element at a row-major `position` among `extents`.
i64 offset_at(i64 position, std::span<const i64> extents, std::span<const i64> strides);

class TiledProduct {
 public:
  /// `packed` may be empty: then each tile packs its part of `right`.
  TiledProduct(i64 rows, RightOperand right, const PackedWeights& packed, BoundEpilogue epilogue);

  i64 most_tile_rows() const { return ceil_div(rows_, row_tiles_); }

  /// `Reader` is made once on each thread, from `source`, `left_data` and most_tile_rows(). Its
  /// read(batch, rows) gives the left operand. A batch takes the next rows of the epilogue's matrix, or, if
  /// that has no more, the next columns.
  template <class Reader, class Source>
  void run(const Call& call, const Source& source, const f32* left_data, const f32* right_data) const;

 private:
  i64 rows_;
  RightOperand right_;
  const f32* packed_;
  const Pairing* pairing_;
  BoundEpilogue epilogue_;
  double cycles_;
  bool streams_ = false;
  /// A tile of rows goes through all the groups of a convolution before the next starts.
  bool rows_outermost_ = false;
  i64 row_tiles_ = 1, column_tiles_ = 1;
};

template <class Reader, class Source>
void TiledProduct::run(const Call& call, const Source& source, const f32* left_data,
                       const f32* right_data) const {
  if (rows_ == 0 || right_.panels.columns() == 0) return;
  parallel_for(right_.batches * row_tiles_ * column_tiles_, cycles_, [&](Range tiles) {
    const Panels& panels = right_.panels;
    const i64 most_columns = ceil_div(panels.count(), column_tiles_) * panels.width();
    Reader reader(source, left_data, most_tile_rows());
    TileWriter writer(epilogue_, call);
    const Scratch sums(most_tile_rows() * most_columns * sizeof(f32));
    const Scratch packed_here(packed_ ? 0 : panels.depth() * most_columns * sizeof(f32));
    simd::LeftMatrix left;
    for (i64 tile = tiles.begin; tile < tiles.end; ++tile) {
      const i64 column_tile = tile % column_tiles_;
      const i64 outer = tile / column_tiles_;
      const i64 row_tile = rows_outermost_ ? outer / right_.batches : outer % row_tiles_;
      const i64 batch = rows_outermost_ ? outer % right_.batches : outer / row_tiles_;
      const Range rows = share(rows_, row_tiles_, row_tile);
      const Range range = share(panels.count(), column_tiles_, column_tile);
      if (tile == tiles.begin || column_tile == 0) left = reader.read(batch, rows);
      left.streams = streams_;
      const bool side_by_side = epilogue_.rows() == rows_;
      const Range result_rows = rows + (side_by_side ? 0 : batch * rows_);
      const Range columns = panels.columns_of(range) + (side_by_side ? batch * panels.columns() : 0);
      const simd::Output output = writer.output(result_rows, columns, sums.floats());
      if (packed_) {
        panels.part(range).multiply(left, rows.size(),
                                    packed_ + batch * panels.size() + panels.offset_of(range.begin), output,
                                    pairing_ ? pairing_->scales_from(columns.begin) : PairScales());
      } else if (!left.depth_offsets && simd::is_better_unpacked(rows_, right_.strides)) {
        simd::multiply_unpacked(left.data, left.pitch, right_.start(right_data, batch, range), right_.strides,
                                rows.size(), panels.depth(), columns.size(), output);
      } else {
        const bool still_packed = tile > tiles.begin && column_tiles_ == 1 && row_tile > 0;
        if (!still_packed) right_.pack(packed_here.floats(), right_data, batch, range);
        panels.part(range).multiply(left, rows.size(), packed_here.floats(), output);
      }
      writer.finish(result_rows, columns, output);
    }
  });
}

}  // namespace kiln::cpu
