#include "shrink.h"

#include <algorithm>

#include "ir/builder.h"
#include "reference/interpreter.h"

namespace kiln::test {
namespace {

/// A copy with these outputs, in which the node `cut`, if any, is a new last input.
Graph edited(const Graph& graph, const std::vector<Value>& outputs, const Node* cut = nullptr) {
  Graph result;
  Builder b(result);
  std::vector<Value> copies(graph.nodes().size());
  for (const auto& [name, value] : graph.inputs()) copies[value.node->id] = b.input(name, value.type());
  if (cut) copies[cut->id] = b.input(fmt::format("x{}", graph.inputs().size()), cut->types[0]);
  for (const auto& node : graph.nodes()) {
    if (copies[node->id]) continue;
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(copies[input.node->id]);
    copies[node->id] = b.copy(*node, inputs).result();
  }
  for (const Value value : outputs)
    b.output(fmt::format("y{}", result.outputs().size()), copies[value.node->id]);
  result.remove_dead_nodes();
  return result;
}

bool can_be_input(const Node& node) {
  if (node.types.size() != 1 || node.inputs.empty()) return false;
  return std::ranges::all_of(node.types[0].shape,
                             [](const Dim& dim) { return dim.is_static() || dim.as_symbol(); });
}

}  // namespace

std::vector<Tensor> all_values(const Trial& trial, std::size_t run) {
  std::vector<Value> values;
  for (const auto& node : trial.graph.nodes()) {
    if (node->types.size() == 1) values.push_back(node->result());
  }
  const std::vector<Tensor> results = reference::interpret(edited(trial.graph, values), trial.runs[run]);
  std::vector<Tensor> by_node(trial.graph.nodes().size());
  for (std::size_t i = 0; i < values.size(); ++i) by_node[values[i].node->id] = results[i];
  return by_node;
}

Trial shrink(Trial trial, const std::function<bool(const Trial&)>& fails) {
  const auto adopt = [&](Trial smaller) {
    if (smaller.graph.nodes().size() >= trial.graph.nodes().size() || !fails(smaller)) return false;
    trial = std::move(smaller);
    return true;
  };
  for (const auto& node : trial.graph.nodes()) {
    if (node->types.size() == 1 && adopt({edited(trial.graph, {node->result()}), trial.runs})) break;
  }
  for (std::size_t id = trial.graph.nodes().size(); id-- > 0;) {
    if (id >= trial.graph.nodes().size() || !can_be_input(*trial.graph.nodes()[id])) continue;
    std::vector<Value> outputs;
    for (const Port& output : trial.graph.outputs()) outputs.push_back(output.value);
    Trial smaller{edited(trial.graph, outputs, trial.graph.nodes()[id].get()), trial.runs};
    for (std::size_t run = 0; run < trial.runs.size(); ++run)
      smaller.runs[run].push_back(all_values(trial, run)[id]);
    adopt(std::move(smaller));
  }
  return trial;
}

}  // namespace kiln::test
