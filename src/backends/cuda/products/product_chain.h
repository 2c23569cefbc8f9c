// A product that widens and one that narrows its result again, as one region: a residual block's last layer
// and the next block's first, or the two layers of a small MLP. The wide result need not be read back, and is
// stored only if something else reads it.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// The anchor of such a region. Its operands are the first product's left operand and the results of the two.
/// The region has both products' operands and then the first's epilogue as its operands. Where only the
/// second reads the wide result, its buffer is empty, and {scratch} is the size that it would have.
extern const OpDef kProductChain;

/// A block holds all the second product's sums for its rows, and all of the first's left operand.
inline constexpr i64 kMostChainedColumns = 256;
inline constexpr i64 kMostChainedDepthBytes = 512;

/// Joins neighbouring steps where that promises a gain. The tuner may still run them apart.
void chain_products(Schedule& schedule, Graph& graph, const Target& target);

/// The two regions that were joined, with the buffers of the whole.
struct ChainHalves {
  explicit ChainHalves(const Region& chain);

  Region first, second;
  /// The buffer between them, and whether it belongs in the workspace.
  int middle;
  bool is_scratch;
};

}  // namespace kiln::cuda
