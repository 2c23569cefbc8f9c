#include "passes/constants.h"

#include <algorithm>

#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// Larger values keep their recipe until fold_weights().
constexpr i64 kMostFoldedElements = 4096;

bool is_small(Value value) { return value.size().value() <= kMostFoldedElements; }

Replacement fold_small_constant(Rewriter& rw, const Node& node) {
  if (node.types.empty() || node.is(ops::kConstant) || !rw.is_constant(node.result())) return {};
  i64 stored = 0;
  for (const Value input : node.inputs) {
    const Value source = unbroadcast(input);
    if (!is_small(input) || source.node->op->op_class != OpClass::Source) return {};
    if (source.made_by(ops::kConstant)) stored += source.size().value();
  }
  if (!is_small(node.result()) || !worth_storing(node, stored)) return {};
  std::vector<Value> constants;
  for (const Tensor& tensor : evaluate_constant(node)) constants.push_back(rw.constant(tensor));
  return constants.empty() ? Replacement() : constants;
}

// Sizes that turn out to be known need no trip to the host.
Replacement fold_bind(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kBind)) return {};
  const Node& source = *node.inputs[0].node;
  if (!source.is(ops::kConstant) && !source.is(ops::kDims)) return {};
  const Shape values = source.is(ops::kDims) ? source.attrs.dims("values")
                                             : to_shape(source.attrs.tensor("value").to_integers());
  const Shape& symbols = node.attrs.dims("defines");
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto [low, high] = symbols[i].bounds();
    if (!proves_less_equal(low, values[i]) || !proves_less_equal(values[i], high)) return {};
  }
  for (std::size_t i = 0; i < values.size(); ++i) rw.define_symbol(symbols[i], values[i]);
  return std::vector<Value>();
}

Replacement inline_decided_if(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kIf)) return {};
  const std::optional<double> condition = splat(node.inputs[0]);
  if (!condition) return {};
  const Graph& branch = *node.attrs.graph(*condition != 0 ? "then" : "else");
  std::vector<Value> results = rw.inline_graph(branch, {node.inputs.begin() + 1, node.inputs.end()});
  std::unordered_map<Dim, Dim> sizes;
  for (std::size_t i = 0; i < results.size(); ++i) {
    Shape shape = node.types[i].shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (std::ranges::count(node.attrs.dims("defines"), shape[axis]) == 0) continue;
      shape[axis] = sizes.try_emplace(shape[axis], results[i].dim(axis)).first->second;
    }
    results[i] = rw.restate_shape(results[i], shape);
  }
  for (const auto& [symbol, size] : sizes) rw.define_symbol(symbol, size);
  return results;
}

/// A copy of `nested` that holds the values of `constants`, where those are not null, in place of its inputs.
GraphPtr with_constant_inputs(Rewriter& rw, const Graph& nested, const std::vector<Value>& constants) {
  const auto graph = std::make_shared<Graph>();
  Builder b(*graph, &rw);
  std::unordered_map<Value, Value> copies;
  auto constant = constants.begin();
  for (const auto& node : nested.nodes()) {
    if (const Value held = node->is(ops::kInput) ? *constant++ : Value()) {
      copies[node->result()] = copy_constant(b, held);
      continue;
    }
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(copies.at(input));
    const Node& copy = b.copy(*node, std::move(inputs));
    for (const Value result : node->results()) copies[result] = copy.result(result.index);
  }
  for (const auto& [name, value] : nested.outputs()) b.output(name, copies.at(value));
  return graph;
}

}  // namespace

Replacement sink_constant_arguments(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kIf) && !node.is(ops::kLoop)) return {};
  const std::vector<std::string> names =
      node.is(ops::kIf) ? std::vector<std::string>{"then", "else"} : std::vector<std::string>{"body"};
  // Input i of a nested graph stands for operand i + 1.
  const std::size_t first_argument = node.is(ops::kIf) ? 0 : 1 + node.attrs.integer("carried");
  std::vector<Value> constants(node.inputs.size() - 1);
  std::vector<Value> operands{node.inputs[0]};
  for (std::size_t i = 0; i < constants.size(); ++i) {
    const Value operand = node.inputs[i + 1];
    const auto takes_as_it_is = [&](const std::string& name) {
      return node.attrs.graph(name)->inputs()[i].value.type() == operand.type();
    };
    if (i >= first_argument && rw.is_constant(operand) && std::ranges::all_of(names, takes_as_it_is)) {
      constants[i] = operand;
    } else {
      operands.push_back(operand);
    }
  }
  if (operands.size() == node.inputs.size()) return {};
  Attrs attrs = node.attrs;
  for (const std::string& name : names)
    attrs.set({name, with_constant_inputs(rw, *attrs.graph(name), constants)});
  return rw.emit(*node.op, operands, attrs).results();
}

Rules constant_rules() {
  return {fold_small_constant, fold_bind, inline_decided_if, sink_constant_arguments};
}

}  // namespace kiln::passes
