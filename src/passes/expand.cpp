#include "passes/passes.h"
#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// Gives {tf32} to the products among the nodes from `first` on, and returns what `results` become.
std::vector<Value> allow_tf32(Rewriter& rw, std::size_t first, std::vector<Value> results) {
  std::unordered_map<Value, Value> changed;
  const auto update = [&](std::vector<Value> values) {
    for (Value& value : values) value = changed.contains(value) ? changed[value] : value;
    return values;
  };
  for (std::size_t id = first, end = rw.graph().nodes().size(); id < end; ++id) {
    const Node& node = *rw.graph().nodes()[id];
    const Attrs attrs = is_product(node) ? node.attrs.with({"tf32", true}) : node.attrs;
    const Node& copy = rw.emit(*node.op, update(node.inputs), attrs);
    for (const Value result : node.results()) changed[result] = copy.result(result.index);
  }
  return update(std::move(results));
}

}  // namespace

Graph expand(const Graph& graph, const std::function<bool(const Node&)>& selects) {
  const Rule define = [&](Rewriter& rw, const Node& node) -> Replacement {
    if (node.op->op_class != OpClass::Named || !selects(node)) return {};
    ensure(node.op->define != nullptr, "{} has no definition", node.op->name);
    const std::size_t first = rw.graph().nodes().size();
    std::vector<Value> results = node.op->define(rw, node);
    if (node.attrs.flag("tf32")) results = allow_tf32(rw, first, std::move(results));
    for (const Value result : node.results()) {
      results[result.index] = rw.restate_shape(results[result.index], result.shape());
    }
    return results;
  };
  return rewrite(graph, {define, sink_constant_arguments});
}

}  // namespace kiln::passes
