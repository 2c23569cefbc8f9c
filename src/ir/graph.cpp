#include "ir/graph.h"

#include <algorithm>
#include <unordered_set>

#include "ir/ops.h"

namespace kiln {

std::string format_as(const Type& type) { return fmt::format("{}{}", type.dtype, type.shape); }

const Dim& Value::dim(i64 axis) const { return shape()[resolve_axis(axis, rank())]; }

void merge_origin(Origin& into, const Origin& other) {
  if (std::ranges::includes(into, other)) return;
  Origin both;
  std::ranges::set_union(into, other, std::back_inserter(both));
  into = std::move(both);
}

std::vector<Value> Node::results() const {
  std::vector<Value> values(types.size());
  for (int i = 0; i < values.size(); ++i) values[i] = result(i);
  return values;
}

std::string describe(const Node& node) {
  if (node.origin.empty()) return std::string(node.op->name);
  return fmt::format("node{} '{}'", node.origin.size() > 1 ? "s" : "", fmt::join(node.origin, "', '"));
}

void for_each_dim(const Node& node, const std::function<void(const Dim&)>& visit) {
  for (const Type& type : node.types) std::ranges::for_each(type.shape, std::cref(visit));
  for (const auto& [name, value] : node.attrs.entries()) {
    if (const auto* dim = std::get_if<Dim>(&value)) visit(*dim);
    if (const auto* dims = std::get_if<Shape>(&value)) std::ranges::for_each(*dims, std::cref(visit));
    if (const auto* graph = std::get_if<GraphPtr>(&value)) {
      for (const auto& inner : (*graph)->nodes()) for_each_dim(*inner, visit);
    }
  }
}

void Graph::remove_dead_nodes() {
  std::vector<bool> live(nodes_.size());
  std::unordered_set<Dim> seen_dims;
  std::unordered_set<Dim> used_symbols;
  for (const Port& output : outputs_) live[output.value.node->id] = true;
  for (std::size_t id = nodes_.size(); id-- > 0;) {
    const Node& node = *nodes_[id];
    const bool defines_used_symbol =
        node.attrs.has("defines") && std::ranges::any_of(node.attrs.dims("defines"), [&](const Dim& dim) {
          return used_symbols.contains(dim);
        });
    live[id] = live[id] || defines_used_symbol || node.is(ops::kInput) || node.is(ops::kCheck);
    if (!live[id]) continue;
    for (const Value input : node.inputs) live[input.node->id] = true;
    for_each_dim(node, [&](const Dim& dim) {
      if (dim.is_static() || !seen_dims.insert(dim).second) return;
      for (const Dim& symbol : dim.symbols()) used_symbols.insert(symbol);
    });
    // An earlier node that defines the same symbols is one that this node has replaced.
    if (node.attrs.has("defines")) {
      for (const Dim& symbol : node.attrs.dims("defines")) used_symbols.erase(symbol);
    }
  }
  std::erase_if(nodes_, [&](const std::unique_ptr<Node>& node) { return !live[node->id]; });
  for (int id = 0; id < nodes_.size(); ++id) nodes_[id]->id = id;
}

}  // namespace kiln
