// What a value may hold, as far as narrow types are concerned.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "ir/graph.h"

namespace kiln::passes {

/// Arithmetic on any but a Plain value is wide. From Position on, so are products.
enum class Range : u8 {
  Plain,      ///< an ordinary activation or weight
  Statistic,  ///< a sum, a square, an exponential, or what an epsilon was added to
  Position,   ///< made from integers that the narrow type would round
  Tiny,       ///< made from a constant that would lose its digits
  Huge,       ///< made from a constant that would overflow, or by a layer that the user keeps wide
};

/// Found by walking a graph, and those nested in it, forward.
class Ranges {
 public:
  /// `narrow` is the type that values may take; F32 if none.
  Ranges(const Graph& graph, DType narrow, std::function<bool(const Node&)> kept_wide);

  Range of(Value value) const;
  /// The worst among the operands that share the node's type.
  Range of_operands(const Node& node) const;
  /// Whether the value is a constant, or a view of one.
  bool is_fixed(Value value) const;
  bool is_constant(const Node& node) const { return constants_.contains(&node); }

 private:
  void visit(const Graph& graph);
  void visit_control(const Node& node);
  Range of_constant(Value value, double bound) const;
  Range of_operand(const Node& node, int operand) const;
  Range of_result(const Node& node) const;
  Range of_elementwise(const Node& node) const;
  Range of_quotient(Value a, Value b) const;
  Range of_product(const Node& node) const;
  bool is_activation(Value value) const { return of(value) == Range::Plain && !is_fixed(value); }

  DType narrow_;
  std::function<bool(const Node&)> kept_wide_;
  double largest_exact_integer_;
  std::unordered_map<Value, Range> ranges_;
  std::unordered_set<const Node*> constants_;
};

}  // namespace kiln::passes
