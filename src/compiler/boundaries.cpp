#include "compiler/boundaries.h"

#include <algorithm>

#include "compiler/index_map.h"
#include "ir/builder.h"
#include "passes/precision/magnitudes.h"

namespace kiln {
namespace {

/// A concat of more parts is never read through conditions, one for each part.
constexpr std::size_t kMostInlineParts = 8;

/// Half of what f16 holds, which leaves room for all the rounding on the way.
constexpr double kSafeMagnitude = 32768;

OperandNeed row_major_from_start(Value value) {
  OperandNeed need = OperandNeed::dense(value.shape(), axis_range(0, value.rank()));
  need.accepts = [dense = need.accepts](const Strided& array) { return array.offset == 0 && dense(array); };
  return need;
}

}  // namespace

Boundaries mark_boundaries(const Graph& graph, const FusionPolicy& policy) {
  Boundaries marked;
  Builder b(marked.graph);
  const std::vector<NodeCost> costs = node_costs(graph);
  const std::vector<double> magnitudes = passes::activation_bounds(graph);
  std::vector<const Node*> moved;
  const auto moved_value = [&](Value value) { return moved[value.node->id]->result(value.index); };
  int copies = 0;
  const auto unshared_copy = [&](Value value) {
    return b.emit(kCopy, {value}, {{"number", copies++}}).result();
  };

  for (const auto& node : graph.nodes()) {
    const Builder::Scope scope(b, *node);
    const bool control = node->op->op_class == OpClass::Control;
    const auto costs_no_copy = [&](Value part) {
      return costs[part.node->id].ends_epilogue || marked.in_place_concats.contains(moved[part.node->id]);
    };
    const bool in_place = node->is(ops::kConcat) && (node->inputs.size() > kMostInlineParts ||
                                                     std::ranges::any_of(node->inputs, costs_no_copy));
    std::vector<Value> inputs;
    for (const Value original : node->inputs) {
      Value& input = inputs.emplace_back(moved_value(original));
      if (in_place) input = unshared_copy(input);
      if (!control && !is_anchor(*node)) continue;
      OperandNeed need =
          control ? row_major_from_start(input) : policy.need(*node, static_cast<int>(inputs.size()) - 1);
      if (!need.in_memory) continue;
      if (need.order.empty()) need.order = axis_range(0, input.rank());
      input = b.emit(kCopy, {input}, {{"order", need.order}, {"pitch", need.pitch_multiple}}).result();
      marked.needs[input.node].push_back(std::move(need));
    }
    moved.push_back(&b.copy(*node, std::move(inputs)));
    if (control || is_anchor(*node)) marked.originals.emplace(moved.back(), node.get());
    if (magnitudes[node->id] <= kSafeMagnitude) marked.bounded.insert(moved.back());
    if (in_place) marked.in_place_concats.insert(moved.back());
  }
  for (const auto& [name, value] : graph.outputs()) {
    const Builder::Scope scope(b, *value.node);
    b.output(name, unshared_copy(moved_value(value)));
  }
  return marked;
}

}  // namespace kiln
