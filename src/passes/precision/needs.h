// What a value's readers need of it.
#pragma once

#include <unordered_set>

#include "ir/graph.h"

namespace kiln::passes {

/// Whether the float operands of the node may all take another type. Other nodes keep their declared types.
bool can_retype(const Node& node);

/// An operand that keeps its own type when its node is retyped: a bias, a grid, a region.
bool has_own_type(const Node& node, int operand);

/// At most how many terms each result of a product sums.
i64 product_depth(const Node& product);

/// Products of at most this depth are the arithmetic of coordinates and colours, not the layers of a network.
inline constexpr i64 kMostShallowDepth = 16;

/// Found by walking a graph, and those nested in it, backward.
class Needs {
 public:
  Needs(const Graph& graph, bool wide_outputs);

  /// The value flows into an index, a coordinate, an angle or a ranking, with no layer of a network in
  /// between.
  bool is_exact(Value value) const { return exact_.contains(value); }
  /// A product that bears no rounding of its operands: one of coordinates, angles, colours or a spectrum, or
  /// one that decides a size or feeds a vocoder.
  bool is_delicate(const Node& product) const;
  /// Whether it leads to a size or a vocoder.
  bool is_fragile(const Node& node) const;
  /// No product follows the node, so narrowing it would only lose precision.
  bool is_tail(const Node& node) const { return !before_product_.contains(&node); }

 private:
  void visit(const Graph& graph);
  void visit_control(const Node& node);
  bool needs_exact(const Node& node, int operand) const;

  std::unordered_set<Value> exact_;
  /// Arithmetic alone leads from these to a size, which a rounding would change, or to a vocoder.
  std::unordered_set<Value> fragile_;
  std::unordered_set<const Node*> before_product_;
};

}  // namespace kiln::passes
