// Rebuilds a graph by rules. A rule states one identity; the driver owns traversal, use counts, dead nodes,
// nested graphs, origins and the fixed point.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"

namespace kiln::passes {

/// A rule's answer: values of the same types as the node's results, or {} to leave the node as it is.
struct Replacement {
  Replacement() = default;
  /// A null value leaves the node as it is.
  Replacement(Value value) {
    if (value) values = {value};
  }
  Replacement(std::vector<Value> results) : values(std::move(results)) {}

  std::optional<std::vector<Value>> values;
};

/// One T for each value of a graph, in a single array.
template <class T>
class ValueTable {
 public:
  /// The entries of the node's results. The table grows to hold those of all nodes up to it.
  std::span<T> of(const Graph& graph, const Node& node) {
    while (starts_.size() <= node.id + 1)
      starts_.push_back(starts_.back() + graph.nodes()[starts_.size() - 1]->types.size());
    entries_.resize(starts_.back());
    return std::span(entries_).subspan(starts_[node.id], node.types.size());
  }
  /// T() for a value that the table does not hold yet.
  T operator[](Value value) const {
    return value.node->id + 1 < starts_.size() ? entries_[starts_[value.node->id] + value.index] : T();
  }

 private:
  std::vector<std::size_t> starts_{0};
  std::vector<T> entries_;
};

class Rewriter;

/// The node is in the new graph, and its operands have been rewritten already. Nodes that the rule adds take
/// its narrowing and origin, and the origins of the nodes that they make dead. Unused ones are dropped.
using Rule = std::function<Replacement(Rewriter& rw, const Node& node)>;

/// Applies the first rule that answers to each node, nested ones too, until no rule does.
Graph rewrite(const Graph& graph, const std::vector<Rule>& rules);

/// Offers each node to the rules once, and not the nodes that they add.
Graph rewrite_once(const Graph& graph, const std::vector<Rule>& rules);

/// Calls `visit` for the graph and each one nested in it.
void for_each_graph(const Graph& graph, const std::function<void(const Graph&)>& visit);

/// The Builder of the new graph.
class Rewriter : public Builder {
 public:
  /// How many operands and outputs read the value, counting nodes that are not yet rewritten.
  int uses(Value value) const { return uses_[value]; }
  /// Whether the value depends on no input and no symbol.
  bool is_constant(Value value);

  /// The node of the old graph that is being rewritten: the key to an analysis made beforehand.
  const Node& original() const { return *original_; }
  /// What a value of the old graph has become; null if its node comes later.
  Value rewritten(Value old) const { return results_[old]; }

  /// Replaces `symbol` in all later nodes, and in the types that the rule's answer must have.
  void define_symbol(const Dim& symbol, const Dim& value);
  /// Adds a copy of the nodes of `graph`, and gives its outputs.
  std::vector<Value> inline_graph(const Graph& graph, const std::vector<Value>& arguments);
  /// `x` under a shape that is known to equal its own, though it is written differently.
  Value restate_shape(Value x, const Shape& shape);

 private:
  friend class Sweep;
  using Results = ValueTable<Value>;

  Rewriter(Graph& graph, Rewriter* outer, const std::vector<Rule>& rules, bool repeat);

  /// Fills the new graph from `old`, and says whether any rule answered.
  bool run(const Graph& old);
  GraphPtr rewrite_nested(const Graph& nested);
  Dim substituted(const Dim& dim) const;
  Shape substituted(Shape shape) const;
  /// Null for a check that always holds.
  const Node* translate(const Node& old, const Results& known);
  std::vector<Value> restated(const Node& old, std::vector<Value> values);
  std::optional<std::vector<Value>> first_answer(const Node& node);
  std::vector<Value> apply_rules(const Node& node, std::span<const int> readers);
  /// Gives the nodes that thereby gained their first reader or lost their last.
  std::vector<const Node*> add_uses(Value value, int count);
  void pass_on_origins(const std::vector<const Node*>& dead, const std::vector<const Node*>& heirs);

  const std::vector<Rule>& rules_;
  bool repeat_;
  bool changed_ = false;
  const Node* original_ = nullptr;
  Results results_;                       ///< by old value
  ValueTable<int> uses_;                  ///< by new value
  std::vector<bool> constant_;            ///< by new node
  std::unordered_map<u64, Dim> symbols_;  ///< replacements, by the symbol's hash
};

}  // namespace kiln::passes
