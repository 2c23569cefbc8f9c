// Weights in the order in which a kernel reads them. What packing adds is zero.
#pragma once

#include "backends/cuda/products/product.h"

namespace kiln::cuda {

/// The bits of a float, to nearest with ties away from zero, as the device does it.
u32 rounded_to_tf32(u32 bits);
/// The bits that are all clear in a zero of that type.
u32 magnitude_mask(DType dtype);

struct WeightMatrices {
  Weights source;
  i64 count = 1, columns = 0, depth = 0;
  std::optional<Coding> coding;

  static WeightMatrices of(const Product& product);
};

/// Tensor cores take sparse and coded weights as their first operand: see kernels/product_swapped.cuh.
/// Streamed ones are coded too, for kernels/product_streamed.cuh.
enum class WeightForm : u8 { Dense, Sparse, Coded, Streamed };

struct TileLayout {
  WeightForm form = WeightForm::Dense;
  /// What a step spans of a row of the left operand, and of a column of the weights.
  int row_bytes = 0, column_bytes = 0;
  /// Columns are permuted so that a lane's results come in runs of this many.
  int run_width = 2;
  /// For a kernel whose lanes hold the left operand in pieces of 16 bytes: k is in the order in which tensor
  /// cores then see it.
  bool by_pieces = false;

  /// The columns among which that permutation stays.
  int column_multiple() const;
};

/// The blocks of `coding` that begin in each step, or else 1.
int blocks_in_step(const Coding& coding);
/// TileLayout::column_bytes
int column_bytes_of(const Product& product, WeightForm form, int row_bytes);

/// As [matrix, step, column], from which a tile of any width can be copied. Dense weights are swizzled rows,
/// and f32 is rounded to TF32.
Tensor pack_tiles(const Region& region, const WeightMatrices& matrices, const TileLayout& layout);

/// One matrix of one tap as [column, k], with k rounded up to a multiple.
Tensor pack_columns(const Region& region, const WeightMatrices& matrices, i64 depth_multiple);

}  // namespace kiln::cuda
