#include "support/graphs.h"

#include "base/hash.h"
#include "passes/rewriter.h"
#include "reference/interpreter.h"

namespace kiln::test {

Graph with_weights(const Graph& graph) {
  Graph result;
  Builder b(result);
  std::vector<const Node*> copies;
  const auto copy_of = [&](Value value) { return copies[value.node->id]->result(value.index); };
  for (const auto& node : graph.nodes()) {
    if (node->is(ops::kInput) && node->attrs.text("name").starts_with('w')) {
      const std::string& name = node->attrs.text("name");
      const auto& [dtype, shape] = node->types[0];
      copies.push_back(b.constant(random_tensor(dtype, evaluate(shape), hash_text(name)), name).node);
    } else {
      std::vector<Value> inputs;
      for (const Value input : node->inputs) inputs.push_back(copy_of(input));
      copies.push_back(&b.copy(*node, inputs));
    }
  }
  for (const auto& [name, value] : graph.outputs()) b.output(name, copy_of(value));
  return result;
}

std::string expressions_of(const Graph& graph) {
  std::string text;
  for (const Port& output : graph.outputs())
    text += (text.empty() ? "" : "\n") + print_expression(output.value);
  return text;
}

int count_ops(const Graph& graph, std::string_view name) {
  int count = 0;
  passes::for_each_graph(graph, [&](const Graph& each) {
    for (const auto& node : each.nodes()) count += node->op->name == name ? 1 : 0;
  });
  return count;
}

testing::AssertionResult interpreter_agrees(const Graph& original, const Graph& changed, const Sizes& sizes,
                                            Tolerance tolerance) {
  const std::vector<Tensor> inputs = random_inputs(original, sizes);
  testing::AssertionResult result =
      tensors_match(reference::interpret(changed, inputs), reference::interpret(original, inputs), tolerance);
  return result ? result : result << "\n" << print_graph(changed);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

Bindings sizes_of(const Graph& graph, const std::vector<Tensor>& inputs) {
  Bindings sizes;
  for (int port = 0; port < inputs.size(); ++port) {
    const Shape& shape = graph.inputs()[port].value.shape();
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].as_symbol()) sizes.set(shape[axis], inputs[port].shape()[axis]);
    }
  }
  return sizes;
}

}  // namespace kiln::test
