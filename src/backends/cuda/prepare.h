#pragma once

#include "backends/cuda/target.h"
#include "ir/graph.h"

namespace kiln::cuda {

/// See Backend::prepare.
Graph prepare(const Graph& graph, const Target& target);

}  // namespace kiln::cuda
