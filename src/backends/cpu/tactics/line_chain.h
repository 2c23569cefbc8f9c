// Light layers over a large image, as one kernel. The images between them, which would otherwise go to memory
// and back, then exist only as a few lines in cache.
#pragma once

#include <cmath>

#include "backends/cpu/tactics/tactic.h"
#include "passes/rewriter.h"

namespace kiln::cpu {

/// A convolution or maximum over two axes, and what follows it. That is nothing in a chain's last layer,
/// which has the region's epilogue.
struct ChainLayer {
  enum class Kind : u8 { Dense, Depthwise, MaxPool };

  Kind kind;
  Window window;
  Extents taps;
  i64 channels;  ///< of the result
  /// Positions among the chain's operands, which are constants. The slopes multiply negative biased results.
  i64 filter = -1, bias = -1, slopes = -1;
  /// Then the result is clamped, and perhaps multiplied by its sigmoid.
  double low = -HUGE_VAL, high = HUGE_VAL;
  bool silu = false;

  /// Whether each result reads one pixel, which is not padding.
  bool is_pointwise() const;
  Shape result_shape(const Shape& input) const;
};

/// (x, filters, biases and slopes...), with attributes that layers_of() reads.
extern const OpDef kLineChain;
extern const Tactic kLineChainTactic;

std::vector<ChainLayer> layers_of(const Node& chain);

/// A rule for one pass over that graph, whose weights must have been folded.
passes::Rule fuse_chains_of(const Graph& graph);

}  // namespace kiln::cpu
