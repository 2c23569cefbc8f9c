#pragma once

#include <vector>

#include "ir/graph.h"

namespace kiln::passes {

/// By node: a bound on the magnitude of its finite elements, which is infinite where nothing is known. Float
/// constants are read only if `read_floats`.
std::vector<double> magnitude_bounds(const Graph& graph, bool read_floats);

/// The same through products and norms, in a graph whose weights are folded. A norm's result is bounded
/// whatever it is given, and so is what a few layers make of it.
std::vector<double> activation_bounds(const Graph& graph);

}  // namespace kiln::passes
