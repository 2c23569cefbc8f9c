#include "backends/cpu/tactics/product.h"

namespace kiln::cpu {
namespace {

constexpr i64 kMostTileRows = 240;
constexpr i64 kLeastTileRows = 24;
constexpr i64 kMostTileColumns = 256;
/// Each tile scales its rows anew.
constexpr i64 kMostPairedColumns = 528;
/// An operand of this many floats stays in the second cache. If the right one does, tiles gain nothing from
/// height, and are made to fit the first cache for the epilogue's sake.
constexpr i64 kCachedOperand = 32 << 10;
constexpr i64 kCachedTile = 4 << 10;
/// With so many tiles each, threads finish at about the same time however they divide.
constexpr i64 kTilesPerThread = 8;
constexpr i64 kLeastThreadRows = 6;

/// Whether threads do better with `parts` of the rows than with parts of the columns. With their own rows
/// they each read all the weights. With their own columns they read inputs that others have just written,
/// which is far slower: weights are fetched ahead, and no other core holds a newer copy.
bool is_better_by_rows(i64 rows, i64 parts, i64 columns) {
  constexpr i64 kWeightsPerInput = 32;
  return rows / parts >= kLeastThreadRows && rows / parts * kWeightsPerInput >= columns;
}

}  // namespace

i64 offset_at(i64 position, std::span<const i64> extents, std::span<const i64> strides) {
  i64 offset = 0;
  for (auto axis = std::ssize(extents) - 1; axis >= 0 && position > 0; position /= extents[axis--]) {
    offset += position % extents[axis] * strides[axis];
  }
  return offset;
}

const f32* RightOperand::start(const f32* data, i64 batch, Range range) const {
  return data + offset_at(batch, batch_extents, batch_strides) +
         panels.columns_of(range).begin * strides.column;
}

void RightOperand::pack(f32* packed, const f32* data, i64 batch, Range range) const {
  panels.part(range).pack_taps(packed, run_offsets, start(data, batch, range), strides);
}

PackedWeights RightOperand::packed(const f32* data, bool in_pairs) const {
  Tensor result = allocate_floats(batches * panels.size());
  for (i64 batch = 0; batch < batches; ++batch) {
    for (i64 panel = 0; panel < panels.count(); ++panel) {
      pack(result.elements<f32>().data() + batch * panels.size() + panels.offset_of(panel), data, batch,
           {panel, panel + 1});
    }
  }
  return {result, in_pairs ? Pairing::of(panels, result.elements<f32>().data()) : std::nullopt};
}

TiledProduct::TiledProduct(i64 rows, RightOperand right, const PackedWeights& packed, BoundEpilogue epilogue)
    : rows_(rows),
      right_(std::move(right)),
      packed_(static_cast<const f32*>(packed.panels.data())),
      pairing_(packed.pairing ? &*packed.pairing : nullptr),
      epilogue_(std::move(epilogue)) {
  const Panels& panels = right_.panels;
  cycles_ = product_cycles(static_cast<double>(right_.batches * std::max<i64>(rows, 6)) *
                           static_cast<double>(panels.size())) +
            epilogue_.cycles();
  if (rows == 0 || panels.columns() == 0) return;

  column_tiles_ = ceil_div(panels.padded_columns(), pairing_ ? kMostPairedColumns : kMostTileColumns);
  const i64 cached_rows =
      kCachedTile * column_tiles_ / panels.padded_columns() / kLeastTileRows * kLeastTileRows;
  const bool cached = panels.size() <= kCachedOperand && (packed_ || column_tiles_ == 1);
  row_tiles_ =
      ceil_div(rows, cached ? std::clamp(cached_rows, kLeastTileRows, kMostTileRows) : kMostTileRows);

  streams_ = cached && rows * panels.depth() > kCachedOperand;

  const i64 threads = threads_for(cycles_);
  const bool one_matrix = epilogue_.rows() == rows;
  const i64 all_columns = panels.columns() * (one_matrix ? right_.batches : 1);
  rows_outermost_ = packed_ && one_matrix && is_better_by_rows(rows, threads, all_columns);
  if (rows_outermost_) row_tiles_ = round_up(row_tiles_, threads);
  for (i64 tiles = 0; (tiles = right_.batches * row_tiles_ * column_tiles_) < threads * kTilesPerThread;) {
    const bool even =
        tiles % threads == 0 && (panels.count() % column_tiles_ == 0 || tiles / column_tiles_ % threads == 0);
    if (even) break;
    if (column_tiles_ < panels.count() && !is_better_by_rows(rows, row_tiles_ + 1, all_columns)) {
      ++column_tiles_;
    } else if (rows / (row_tiles_ + 1) >= kLeastThreadRows) {
      ++row_tiles_;
    } else {
      break;
    }
  }
}

}  // namespace kiln::cpu
