#pragma once

#include "ir/graph.h"

namespace kiln::cpu {

struct PrepareOptions {
  /// Keeps f16 and bf16 values as a GPU would. Otherwise they become f32.
  bool emulate_narrow = false;
  /// Lets products that need not be strict use Winograd's inner product.
  bool in_pairs = false;
};

/// See Backend::prepare.
Graph prepare(const Graph& graph, const PrepareOptions& options);

}  // namespace kiln::cpu
