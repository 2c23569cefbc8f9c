#include "passes/passes.h"
#include "passes/rewriter.h"

namespace kiln::passes {

Graph assign_precision(const Graph& graph, const PrecisionOptions& options) {
  require(!options.io_type && options.layers.empty(), "types cannot be chosen for layers or inputs yet");
  return rewrite_once(graph, {});  // narrow types are permitted, never required
}

}  // namespace kiln::passes
