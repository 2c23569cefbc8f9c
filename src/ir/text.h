// The text form of a graph. Printing and then parsing gives the same graph, so a dump is also a reproducer,
// and the engine file stores graphs this way.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// Small tensors are written out. Larger ones are appended to `weights` and written as their position there;
/// without `weights` their contents are left out, and the text is only for reading.
std::string print_graph(const Graph& graph, std::vector<Tensor>* weights = nullptr);

/// Infers and checks every type. Throws Error with the line and column.
Graph parse_graph(std::string_view text, const std::vector<Tensor>& weights = {});

}  // namespace kiln
