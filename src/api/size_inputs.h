#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// The small integer inputs whose values, with nothing but constants and other such inputs, decide a size.
std::vector<std::string> size_inputs(const Graph& graph);

}  // namespace kiln
