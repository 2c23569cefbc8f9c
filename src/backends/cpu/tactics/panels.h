// Right operands of products, packed for the inner loop.
#pragma once

#include <span>

#include "backends/cpu/simd/copy.h"
#include "backends/cpu/simd/panel_product.h"
#include "backends/cpu/threads.h"

namespace kiln::cpu {

struct PanelForm {
  /// The elements of the left operand's rows are neighbours in runs of this length.
  i64 run = 1;
  bool in_pairs = false;
  /// Panels are narrower than is best for one thread, if that makes so many of them.
  i64 least_count = 1;
};

/// What a Pairing adds to packed weights.
struct PairScales {
  const f32 *row_factors = nullptr, *column_factors = nullptr, *column_sums = nullptr;
  i64 sums_pitch = 0;  ///< from one slice to the next
};

/// The layout of a [depth, columns] matrix that is cut into dense panels of a few vectors' width. The last
/// one is filled up to whole vectors with zeros.
class Panels {
 public:
  Panels() = default;
  Panels(i64 depth, i64 columns, PanelForm form = {});

  i64 depth() const { return depth_; }
  i64 columns() const { return columns_; }
  i64 width() const { return width_; }
  i64 count() const { return (padded_columns_ + width_ - 1) / width_; }
  i64 padded_columns() const { return padded_columns_; }
  /// In floats.
  i64 size() const { return group_ == 1 ? depth_ * padded_columns_ : depth_ / group_ * grouped_width(); }
  /// Products go through so much of the depth at a time.
  i64 slice_depth() const;

  Range columns_of(Range panels) const;
  /// The layout of only those panels, which start at offset_of() the first.
  Panels part(Range panels) const;
  i64 offset_of(i64 panel) const { return panel * width_ * depth_; }

  /// Packs some of the matrix's rows. `from` is the first element of the first of them.
  void pack(f32* packed, Range rows, const f32* from, simd::Strides strides) const;
  /// Packs a filter, whose rows come in a run for each tap. `strides` are those within a run.
  void pack_taps(f32* packed, std::span<const i64> tap_offsets, const f32* from, simd::Strides strides) const;
  void multiply(const simd::LeftMatrix& left, i64 rows, const f32* packed, const simd::Output& output,
                const PairScales& pairs = {}) const;

 private:
  i64 grouped_width() const { return (columns_ * group_ + width_ - 1) / width_ * width_; }

  i64 depth_ = 0, columns_ = 0, padded_columns_ = 0, width_ = 1;
  int group_ = 1;  ///< as in simd::PanelProduct
};

/// What so many multiply-adds take at the peak rate.
double product_cycles(double multiply_adds);

}  // namespace kiln::cpu
