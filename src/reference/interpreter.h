// A plain interpreter: the judge in tests, and the constant folder.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace kiln::reference {

/// Runs `graph` on inputs in its order, rounding every value to its type. Throws Error for a failed check or
/// an index out of range. The symbol `run_count` is 0, as in a context's first run.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

/// Runs one node, which may read and define symbols.
std::vector<Tensor> evaluate_node(const Node& node, const std::vector<Tensor>& operands, Bindings& bindings);

}  // namespace kiln::reference
