// Weights in the order in which a kernel reads them. What packing adds is zero.
#pragma once

#include "backends/cuda/products/product.h"

namespace kiln::cuda {

struct WeightMatrices {
  Weights source;
  i64 count = 1, columns = 0, depth = 0;

  static WeightMatrices of(const Product& product);
};

struct TileLayout {
  int row_bytes = 0;
  /// Columns are permuted so that a lane's results come in runs of this many.
  int run_width = 2;
};

/// As swizzled rows [matrix, step, column], from which a tile of any width can be copied. f32 is rounded to
/// TF32.
Tensor pack_tiles(const Region& region, const WeightMatrices& matrices, const TileLayout& layout);

/// One matrix of one tap as [column, k], with k rounded up to a multiple.
Tensor pack_columns(const Region& region, const WeightMatrices& matrices, i64 depth_multiple);

}  // namespace kiln::cuda
