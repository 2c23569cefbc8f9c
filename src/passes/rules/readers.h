#pragma once

#include <vector>

#include "ir/graph.h"

namespace kiln::passes {

/// For each node of a graph, the nodes that read its results, once for each operand. An output is a null one.
class Readers {
 public:
  explicit Readers(const Graph& graph) : readers_(graph.nodes().size()) {
    for (const auto& node : graph.nodes()) {
      for (const Value input : node->inputs) readers_[input.node->id].push_back(node.get());
    }
    for (const Port& output : graph.outputs()) readers_[output.value.node->id].push_back(nullptr);
  }

  const std::vector<const Node*>& of(const Node& node) const { return readers_[node.id]; }
  /// Null unless one node reads it, once.
  const Node* only(const Node& node) const { return of(node).size() == 1 ? of(node)[0] : nullptr; }

 private:
  std::vector<std::vector<const Node*>> readers_;
};

}  // namespace kiln::passes
