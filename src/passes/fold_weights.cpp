#include "passes/passes.h"
#include "passes/rewriter.h"
#include "reference/interpreter.h"

namespace kiln::passes {

Graph fold_weights(const Graph& graph) {
  const Rule fold = [](Rewriter& rw, const Node& node) -> Replacement {
    const OpClass op_class = node.op->op_class;
    if ((op_class != OpClass::View && op_class != OpClass::Elementwise) || node.is(ops::kBroadcast))
      return {};
    if (!rw.is_constant(node.result())) return {};
    std::vector<Tensor> operands;
    for (const Value input : node.inputs) {
      if (!input.made_by(ops::kConstant)) return {};
      operands.push_back(input.node->attrs.tensor("value"));
    }
    Bindings none;
    return rw.constant(reference::evaluate_node(node, operands, none)[0]);
  };
  return rewrite_once(graph, {fold});
}

}  // namespace kiln::passes
