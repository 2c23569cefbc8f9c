// Winograd's inner product, for processors that add on other units than they multiply on:
//
//     a b + a' b' = (a + b') (a' + b) - a a' - b b'
//
// The sums of the last two terms belong to a row and to a column, and so are found once. That leaves one
// multiply-add and two additions for two terms. It is accurate only if the a's and b's are of one size, so
// weights are scaled when they are packed, and rows just before each product.
#pragma once

#include <optional>

#include "backends/cpu/tactics/panels.h"
#include "compiler/region.h"

namespace kiln::cpu {

/// prepare() gives this flag to the products that may be computed so.
inline constexpr const char* kInPairs = "in_pairs";

/// Whether a product has that flag, and is large enough to gain. `run` is as in PanelForm.
bool pairs_pay(const Node& product, i64 rows, i64 depth, i64 columns, i64 run);

class Pairing {
 public:
  /// Scales packed weights in place. It leaves alone those that are sparse, as a selection or a mask is, or
  /// beyond any usual range.
  static std::optional<Pairing> of(const Panels& panels, f32* packed);

  /// For the panels from that column on.
  PairScales scales_from(i64 column) const;

 private:
  void scale_panel(const Panels& panel, f32* weights, i64 first_column, const std::vector<f32>& inverses);

  std::vector<f32> row_factors_, column_factors_, column_sums_;
};

}  // namespace kiln::cpu
