#pragma once

#include <vector>

#include "ir/graph.h"

namespace kiln::passes {

/// By node: a bound on the magnitude of its finite elements, which is infinite where nothing is known. Float
/// constants are read only if `read_floats`.
std::vector<double> magnitude_bounds(const Graph& graph, bool read_floats);

}  // namespace kiln::passes
