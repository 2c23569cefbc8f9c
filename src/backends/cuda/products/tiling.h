// The host's side of kernels/product_tiles.cuh: what the wgmma and mma.sync tactics have in common.
#pragma once

#include <map>

#include "backends/cuda/codegen/program_code.h"
#include "backends/cuda/multiprocessor.h"
#include "backends/cuda/products/packing.h"

namespace kiln::cuda {

struct Tiling {
  int warps_down = 4, warps_across = 1, row_blocks = 1, columns = 64;
  WeightForm form = WeightForm::Dense;
  /// As in TileLayout.
  int row_bytes = 128, column_bytes = 128;
  int stages = 2;
  /// The blocks that share the depth of a tile.
  int split = 1;
  /// The sets of warps in a block that stays for many tiles; 0 for a block that takes one.
  int teams = 0;
  /// Two blocks share each copy of the weights.
  bool paired = false;
  int blocks_per_sm = 1;
  /// Of a thread that multiplies.
  int registers = 0;

  int warps() const { return warps_down * warps_across; }
  int rows() const { return 16 * warps_down * row_blocks; }
  int warp_columns() const { return columns / warps_across; }
  int sums_per_thread() const { return row_blocks * warp_columns() / 2; }
  bool is_swapped() const { return form != WeightForm::Dense; }
  /// Swizzled rows start at a multiple of eight times their length.
  int stage_bytes() const { return round_up(rows() * row_bytes + columns * column_bytes, 8 * row_bytes); }
  /// As in 128x64x128-s4-k2: rows, columns and bytes of a step, stages, and split.
  std::string name() const;
};

/// For boxes of that many rows of one of the product's operands.
TensorMap matrix_map(const Product& product, const Matrices& matrices, const Dim& length, const Dim& rows,
                     int row_bytes, i64 box_rows);
/// With 64-bit indices only if the typical sizes need them.
ProgramCode print_epilogue(const Program& epilogue, const Problem& problem, int width);
/// A device::StridedMatrices.
Argument matrices_argument(const Matrices& matrices);
/// What device::WeightCodes needs to know.
std::vector<Setting> coding_settings(const Coding& coding);

/// A product, for any tiling of it.
class TiledProduct {
 public:
  TiledProduct(const Problem& problem, Product product);

  const Problem& problem() const { return problem_; }
  const Product& product() const { return product_; }
  /// The width of a step that wastes least, among those up to `most`.
  int row_bytes(int most = 128) const;
  /// The ways to hold the weights: at most one of them is swapped.
  std::vector<WeightForm> forms() const;
  /// `shape` with steps of at most that many bytes, and weights in that form.
  Tiling with_steps(Tiling shape, WeightForm form, int most_bytes = 128) const;
  /// The splits that are worth trying, 1 among them.
  std::vector<int> splits(const Tiling& tiling) const;

  Dim steps(const Tiling& tiling) const;
  /// Paired tiles count as one.
  Dim tiles(const Tiling& tiling) const;
  i64 typical_steps_per_block(const Tiling& tiling) const;
  i64 typical_blocks(const Tiling& tiling) const;
  /// The consecutive results that a lane holds.
  int run_width(const Tiling& tiling) const;
  /// The shared memory in which a split tile is added up.
  int split_bytes(const Tiling& tiling) const;
  /// Whether the epilogue loads something for each result.
  bool loads_by_row() const;
  i64 gate_bytes(const Tiling& tiling) const;

  /// What the epilogue loads for all of a lane's results.
  int loaded_registers(const Tiling& tiling) const;

  /// What device::Tiling is made from, for a block of that many threads.
  std::vector<Setting> settings(const Tiling& tiling, int threads) const;
  /// A device::ProductShape.
  Argument shape_argument(const Tiling& tiling) const;
  const ProgramCode& epilogue(int width);
  TileLayout layout(const Tiling& tiling) const;
  std::function<Tensor(const Region&)> packer(const TileLayout& layout) const;

  /// Completes `call`, which has the kernel's own settings and the arguments for its operands.
  Proposal propose(std::string name, double seconds, const Tiling& tiling, std::vector<Setting> own_settings,
                   KernelCall call);

 private:
  Dim steps_per_tap(const Tiling& tiling) const;
  Dim row_tiles(const Tiling& tiling) const;
  Argument filter_argument(const Tiling& tiling) const;
  std::vector<Setting> fetching(const Tiling& tiling) const;

  const Problem& problem_;
  Product product_;
  std::map<int, ProgramCode> epilogues_;  ///< by width
};

}  // namespace kiln::cuda
