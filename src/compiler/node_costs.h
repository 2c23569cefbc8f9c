// What fusion needs to know of a node before it decides anything.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace kiln {

bool is_anchor(const Node& node);
/// A source, seen through a few views and casts: a scalar in another type, for instance.
bool is_converted_source(const Node& node);

/// The number of elements, with a guess for symbolic sizes.
double rough_size(const Shape& shape);

/// Of computing a value from anchors' results, inputs and weights. Work that several values share is divided
/// among them.
struct NodeCost {
  /// All that becomes of some anchor's result passes through it, by elementwise ops and invertible views.
  /// That anchor's epilogue can store it anywhere, with no kernel of its own.
  bool ends_epilogue = false;
  int users = 0;
  double operations = 0;  ///< for one element
  double bytes = 0;       ///< read for all elements
  double nodes = 0;       ///< in the program for one element
};

/// By node.
std::vector<NodeCost> node_costs(const Graph& graph);

}  // namespace kiln
