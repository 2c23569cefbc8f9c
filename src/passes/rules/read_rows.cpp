// A classifier reads one token of a sequence, and a language model the last. Layers that work row by row need
// not compute the others.
#include <algorithm>
#include <map>

#include "ir/layer_ops.h"
#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// Of a value seen as [batch, length, rest], the part at one position.
struct Position {
  Dim batch, length, index;

  bool keeps_rows_of(Value value) const {
    return value.rank() > 0 && proves_multiple(value.size(), batch * length * value.dim(-1));
  }
  /// That part as a matrix.
  Shape shape_of(Value value) const {
    return {product(std::span(value.shape()).first(value.rank() - 1)) / length, value.dim(-1)};
  }
};

std::optional<Position> position_of(const Node& slice) {
  const Value x = slice.inputs[0];
  std::optional<Position> position;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& start = slice.attrs.dims("starts")[axis];
    if (slice.result().dim(axis) == x.dim(axis) && start == 0 && slice.attrs.dims("steps")[axis] == 1)
      continue;
    if (position || slice.result().dim(axis) != 1 || axis + 1 == x.rank()) return std::nullopt;
    position = {product(std::span(x.shape()).first(axis)), x.dim(axis), start};
  }
  return position && position->length.bounds().low > 0 && x.size() != 0 ? position : std::nullopt;
}

/// The operands of which each row of the result needs only the same row. Empty if it needs more.
std::span<const Value> row_operands(const Node& node) {
  const int rank = node.types.size() == 1 ? node.result().rank() : 0;
  const bool first_only = node.is(ops::kReshape) || (node.is(ops::kMatmul) && rank == 2) ||
                          (node.is(ops::kNormalize) && node.attrs.integers("axes") == Extents{rank - 1});
  const bool all =
      node.op->op_class == OpClass::Elementwise || node.is(ops::kQuantize) || node.is(ops::kDequantize);
  return std::span(node.inputs).first(all ? node.inputs.size() : first_only ? 1 : 0);
}

/// The row-wise nodes whose results reach nothing but the slice, in the order of the graph.
std::vector<const Node*> nodes_behind(const Node& slice, const Position& position,
                                      const std::unordered_map<Value, int>& uses) {
  std::unordered_map<Value, int> uses_within;
  std::map<int, const Node*> found;
  std::vector<Value> reached{slice.inputs[0]};
  while (!reached.empty()) {
    const Value value = reached.back();
    reached.pop_back();
    const std::span<const Value> operands = row_operands(*value.node);
    if (++uses_within[value] < uses.at(value) || operands.empty() || !position.keeps_rows_of(operands[0]))
      continue;
    found.emplace(value.node->id, value.node);
    reached.insert(reached.end(), operands.begin(), operands.end());
  }
  std::vector<const Node*> nodes;
  for (const auto& [id, node] : found) nodes.push_back(node);
  return nodes;
}

Value compute_at(Rewriter& rw, const Position& position, const std::vector<const Node*>& nodes) {
  std::unordered_map<Value, Value> parts;
  const auto part_of = [&](Value old) {
    if (parts.contains(old)) return parts.at(old);
    const Shape shape = position.shape_of(old);
    const Value split =
        rw.reshape(rw.rewritten(old), {position.batch, position.length, shape[0] / position.batch, shape[1]});
    return rw.reshape(rw.slice_axis(split, 1, position.index, 1), shape);
  };
  for (const Node* node : nodes) {
    const Builder::Scope scope(rw, *node);
    std::vector<Value> inputs;
    for (const Value old : node->inputs) {
      inputs.push_back(inputs.size() < row_operands(*node).size() ? part_of(old) : rw.rewritten(old));
    }
    const Attrs attrs = node->is(ops::kNormalize) ? node->attrs.with({"axes", Extents{1}}) : node->attrs;
    parts[node->result()] = node->is(ops::kReshape) ? rw.reshape(inputs[0], position.shape_of(node->result()))
                                                    : rw.emit(*node->op, inputs, attrs).result();
  }
  return parts.at(nodes.back()->result());
}

}  // namespace

Graph compute_only_read_rows(Graph graph, const Rules& canonical) {
  std::unordered_map<Value, int> uses;
  std::unordered_map<const Node*, std::vector<const Node*>> behind_slice;
  for_each_graph(graph, [&](const Graph& each) {
    for (const auto& node : each.nodes()) {
      for (const Value input : node->inputs) ++uses[input];
    }
    for (const Port& output : each.outputs()) ++uses[output.value];
    for (const auto& node : each.nodes()) {
      const std::optional<Position> position = node->is(ops::kSlice) ? position_of(*node) : std::nullopt;
      if (!position) continue;
      std::vector<const Node*> nodes = nodes_behind(*node, *position, uses);
      if (std::ranges::count(nodes, &ops::kMatmul, &Node::op) > 0)
        behind_slice[node.get()] = std::move(nodes);
    }
  });
  if (behind_slice.empty()) return graph;
  const Rule hoist = [&](Rewriter& rw, const Node& node) -> Replacement {
    const auto found = behind_slice.find(&rw.original());
    if (found == behind_slice.end()) return {};
    return rw.reshape(compute_at(rw, position_of(rw.original()).value(), found->second), node.types[0].shape);
  };
  return rewrite(rewrite_once(graph, {hoist}), canonical);
}

}  // namespace kiln::passes
