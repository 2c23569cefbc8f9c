#include "passes/passes.h"
#include "passes/rewriter.h"

namespace kiln::passes {

Graph simplify(const Graph& graph) { return rewrite(graph, {}); }

}  // namespace kiln::passes
