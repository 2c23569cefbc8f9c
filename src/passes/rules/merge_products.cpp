// Queries, keys and values come from one product.
#include <algorithm>
#include <map>

#include "ir/layer_ops.h"
#include "passes/constants.h"
#include "passes/rules/readers.h"
#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// Each slice of the merged result then starts as aligned as a result of its own would.
constexpr i64 kWidthMultiple = 8;
constexpr std::size_t kMostMembers = 32;

/// x * weights + bias, in the old graph.
struct Member {
  const Node* product;
  Value weights;
  Value bias;  ///< [1, width]; may be null
  const Node* last;
};
using Group = std::vector<Member>;

/// A constant, quantised or not.
bool is_plain_weight(Value value) {
  for (const OpDef* op : {&ops::kDequantize, &ops::kQuantize}) {
    if (const Value codes = operand_of(viewed(value), *op)) value = codes;
  }
  return viewed(value).made_by(ops::kConstant) != nullptr;
}

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), readers_(graph) {}

  void find(std::vector<Group>& groups) const {
    const std::vector<bool> constant = constant_nodes(graph_);
    std::map<std::tuple<int, int, u64>, std::size_t> open;  // by input and attributes
    for (const auto& node : graph_.nodes()) {
      if (!node->is(ops::kMatmul) || node->result().rank() != 2 || constant[node->id]) continue;
      const std::optional<Member> member = as_member(*node);
      if (!member || !constant[member->weights.node->id]) continue;
      if (member->bias && !constant[member->bias.node->id]) continue;
      const Value x = node->inputs[0];
      auto [place, added] = open.try_emplace({x.node->id, x.index, node->attrs.hash()}, groups.size());
      if (added || groups[place->second].size() == kMostMembers) {
        place->second = groups.size();
        groups.emplace_back();
      }
      groups[place->second].push_back(*member);
    }
  }

 private:
  std::optional<Member> as_member(const Node& product) const {
    Member member{&product, product.inputs[1], {}, &product};
    const Dim& width = member.weights.dim(1);
    if (!is_plain_weight(member.weights) || !is_static(member.weights.shape())) return std::nullopt;
    if (width == 0 || width.value() % kWidthMultiple != 0) return std::nullopt;
    if (const Node* add = readers_.only(product); add && add->is(ops::kAdd)) {
      const Value bias = unbroadcast(add->inputs[1]);
      if (is_plain_weight(bias) && bias.shape() == Shape{1, width})
        member = {&product, member.weights, bias, add};
    }
    return has_epilogue(*member.last) ? std::nullopt : std::optional(member);
  }

  /// Elementwise work on a result is free in that product's kernel, but would need its own after a slice.
  bool has_epilogue(const Node& node) const {
    return std::ranges::any_of(readers_.of(node), [&](const Node* reader) {
      if (!reader) return true;  // so is writing an output
      if (reader->is(ops::kQuantize)) return true;
      if (!reader->is(ops::kReshape)) return reader->op->op_class == OpClass::Elementwise;
      return reader->result().dim(-1) == node.result().dim(-1) && has_epilogue(*reader);
    });
  }

  const Graph& graph_;
  Readers readers_;
};

/// Every member builds the same nodes, which the Builder shares.
Value merged_product(Rewriter& rw, const Group& group) {
  const Node& first = *group[0].product;
  Origin origin;
  std::vector<Value> weights;
  std::vector<Value> biases;
  for (const Member& member : group) {
    merge_origin(origin, member.product->origin);
    merge_origin(origin, member.last->origin);
    weights.push_back(copy_constant(rw, member.weights));
    const Tensor zeros = Tensor::zeros(first.types[0].dtype, {1, 1});
    biases.push_back(member.bias ? copy_constant(rw, member.bias)
                                 : stretch(rw, rw.constant(zeros), {1, member.weights.dim(1)}));
  }
  const Builder::Scope scope(rw, origin, first.narrowed);
  const Value product =
      rw.emit(ops::kMatmul, {rw.rewritten(first.inputs[0]), rw.concat(weights, 1)}, first.attrs).result();
  if (std::ranges::none_of(group, [](const Member& member) { return static_cast<bool>(member.bias); }))
    return product;
  return rw.add(product, rw.concat(biases, 1));
}

}  // namespace

Graph merge_products(Graph graph) {
  std::vector<Group> groups;
  for_each_graph(graph, [&](const Graph& each) { Finder(each).find(groups); });
  std::unordered_map<const Node*, std::pair<const Group*, i64>> places;  // with the first column
  for (const Group& group : groups) {
    if (group.size() < 2) continue;
    for (i64 column = 0; const Member& member : group) {
      places[member.last] = {&group, column};
      column += member.weights.dim(1).value();
    }
  }
  const Rule slice_merged = [&](Rewriter& rw, const Node& node) -> Replacement {
    const auto found = places.find(&rw.original());
    if (found == places.end()) return {};
    const auto [group, column] = found->second;
    return rw.slice_axis(merged_product(rw, *group), 1, column, node.result().dim(1));
  };
  if (places.empty()) return graph;
  Rules rules = view_rules();
  rules.insert(rules.begin(), slice_merged);
  return rewrite_once(graph, rules);
}

}  // namespace kiln::passes
