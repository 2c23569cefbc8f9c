// The first step of scheduling: marking where values must be in memory.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/node_costs.h"
#include "compiler/schedule.h"

namespace kiln {

/// A graph with a copy node at each place that wants a value in memory: before an output, a control node, an
/// operand that an anchor cannot compute as it reads, and each part of a concat that is written in place.
/// Fusion turns most of the copies into nothing.
struct Boundaries {
  Graph graph;
  /// The node that each anchor and control node stands for; back ends see only those.
  std::unordered_map<const Node*, const Node*> originals;
  /// For a copy before an anchor or control node, what each of its users needs.
  std::unordered_map<const Node*, std::vector<OperandNeed>> needs;
  std::unordered_set<const Node*> in_place_concats;
  /// Nodes whose results are too small to overflow, whatever the inputs.
  std::unordered_set<const Node*> bounded;
};

Boundaries mark_boundaries(const Graph& graph, const FusionPolicy& policy);

}  // namespace kiln
