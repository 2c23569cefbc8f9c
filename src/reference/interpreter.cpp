// Running graphs, control flow and named ops.
#include "reference/interpreter.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/plugin_op.h"
#include "reference/copy.h"
#include "reference/primitives.h"

namespace kiln::reference {
namespace {

void bind_symbol(const Dim& symbol, i64 value, Bindings& bindings) {
  const auto [low, high] = symbol.bounds();
  require(value >= low && value <= high, "{} is {}, outside its range of {} to {}", symbol, value, low, high);
  bindings.set(symbol, value);
}

void bind_inputs(const Graph& graph, const Tensors& inputs, Bindings& bindings) {
  require(inputs.size() == graph.inputs().size(), "the graph takes {} inputs, not {}", graph.inputs().size(),
          inputs.size());
  const auto require_fit = [&](std::size_t i, bool fits) {
    const auto& [name, value] = graph.inputs()[i];
    require(fits, "input '{}' must be {}, not {}{}", name, value.type(), inputs[i].dtype(),
            inputs[i].shape());
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value value = graph.inputs()[i].value;
    require_fit(i, value.dtype() == inputs[i].dtype() && value.rank() == inputs[i].rank());
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (value.dim(axis).as_symbol()) bind_symbol(value.dim(axis), inputs[i].shape()[axis], bindings);
    }
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require_fit(i, evaluate(graph.inputs()[i].value.shape(), bindings) == inputs[i].shape());
  }
}

bool defines(const Node& node, const Dim& dim) {
  return node.attrs.has("defines") && std::ranges::count(node.attrs.dims("defines"), dim) > 0;
}

/// Gives the symbols that a node defines the sizes that its results turned out to have.
Tensors bind_results(const Node& node, Tensors results, Bindings& bindings) {
  for (const Value value : node.results()) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (defines(node, value.dim(axis))) bindings.set(value.dim(axis), results[value.index].shape()[axis]);
    }
  }
  return results;
}

Tensors run_graph(const Graph& graph, const Tensors& inputs, Bindings bindings) {
  bind_inputs(graph, inputs, bindings);
  std::vector<int> last_use(graph.nodes().size());
  for (const auto& node : graph.nodes()) {
    for (const Value input : node->inputs) last_use[input.node->id] = node->id;
  }
  for (const Port& output : graph.outputs()) last_use[output.value.node->id] = -1;

  std::vector<Tensors> results(graph.nodes().size());
  for (std::size_t i = 0; i < inputs.size(); ++i) results[graph.inputs()[i].value.node->id] = {inputs[i]};
  for (const auto& node : graph.nodes()) {
    if (node->is(ops::kInput)) continue;
    Tensors operands;
    for (const Value input : node->inputs) operands.push_back(results[input.node->id][input.index]);
    for (const Value input : node->inputs) {
      if (last_use[input.node->id] == node->id) results[input.node->id].clear();
    }
    results[node->id] = evaluate_node(*node, operands, bindings);
  }
  Tensors outputs;
  for (const auto& [name, value] : graph.outputs()) outputs.push_back(results[value.node->id][value.index]);
  return outputs;
}

bool is_true(const Tensor& flag) { return flag.elements<const bool>()[0]; }

Tensor stacked(const Node& loop, const Type& type, const Tensors& rows, const Bindings& bindings) {
  Extents shape{std::ssize(rows)};
  if (rows.empty()) {
    for (const Dim& dim : std::span(type.shape).subspan(1)) {
      shape.push_back(defines(loop, dim) ? 0 : dim.evaluate(bindings));
    }
    return {type.dtype, shape};
  }
  shape.insert(shape.end(), rows[0].shape().begin(), rows[0].shape().end());
  Strided to{Tensor(type.dtype, shape), strides_of(rows[0].shape())};
  for (const Tensor& row : rows) {
    require(row.shape() == rows[0].shape(), "{}: rows of shapes {} and {} cannot be stacked", describe(loop),
            rows[0].shape(), row.shape());
    strided_copy(row.shape(), {row}, to);
    to.offset += row.size();
  }
  return to.tensor;
}

Tensors run_loop(const Node& node, const Tensors& operands, const Bindings& bindings) {
  const i64 carried = node.attrs.integer("carried");
  const i64 limit = operands[0].elements<const i64>()[0];
  bool running = is_true(operands[1]);
  Tensors arguments(operands.begin() + 1, operands.end());
  std::vector<Tensors> rows(node.types.size());
  for (i64 trip = 0; running && trip < limit; ++trip) {
    arguments[0] = Tensor::of_integers(DType::I64, {}, {trip});
    const Tensors outputs = run_graph(*node.attrs.graph("body"), arguments, bindings);
    running = is_true(outputs[0]);
    std::copy_n(outputs.begin() + 1, carried, arguments.begin() + 1);
    for (std::size_t i = carried; i < rows.size(); ++i) rows[i].push_back(outputs[i + 1]);
  }
  Tensors results(arguments.begin() + 1, arguments.begin() + 1 + carried);
  for (std::size_t i = carried; i < rows.size(); ++i) {
    results.push_back(stacked(node, node.types[i], rows[i], bindings));
  }
  return results;
}

Tensors run_control(const Node& node, const Tensors& operands, Bindings& bindings) {
  if (node.is(ops::kCheck)) {
    if (node.attrs.dim("condition").evaluate(bindings) == 0) throw failed_check(node, bindings);
    return {};
  }
  if (node.is(ops::kBind)) {
    for (std::size_t i = 0; const Dim& symbol : node.attrs.dims("defines")) {
      bind_symbol(symbol, operands[0].elements<const i64>()[i++], bindings);
    }
    return {};
  }
  if (node.is(ops::kPlugin)) return PluginLayer(node).run_on_host(operands, bindings);
  if (node.is(ops::kLoop)) return bind_results(node, run_loop(node, operands, bindings), bindings);
  const Graph& branch = *node.attrs.graph(is_true(operands[0]) ? "then" : "else");
  return bind_results(node, run_graph(branch, {operands.begin() + 1, operands.end()}, bindings), bindings);
}

Tensors run_definition(const Node& node, const Tensors& operands, Bindings& bindings) {
  ensure(node.op->define != nullptr, "{} has no definition", node.op->name);
  Graph graph;
  Builder b(graph);
  const Builder::Scope scope(b, node);
  for_each_dim(node, [&](const Dim& dim) {
    for (const Dim& symbol : dim.symbols()) b.new_symbol(symbol.as_symbol()->name);
  });
  Node copy = node;
  for (Value& input : copy.inputs) input = b.input({}, input.type());
  b.reserve_symbols(graph);
  for (const Value result : node.op->define(b, copy)) b.output({}, result);
  graph.remove_dead_nodes();
  return bind_results(node, run_graph(graph, operands, bindings), bindings);
}

}  // namespace

std::vector<Tensor> evaluate_node(const Node& node, const std::vector<Tensor>& operands, Bindings& bindings) {
  switch (node.op->op_class) {
    case OpClass::Source: return {run_source(node, bindings)};
    case OpClass::Elementwise: return {run_elementwise(node, operands)};
    case OpClass::View: return {run_view(node, operands, bindings)};
    case OpClass::Gather: return {run_gather(node, operands)};
    case OpClass::Scatter: return {run_scatter(node, operands)};
    case OpClass::Reduce: return {run_reduce(node, operands[0])};
    case OpClass::Scan: return {run_scan(node, operands[0])};
    case OpClass::Sort: return {run_argsort(node, operands[0])};
    case OpClass::Control: return run_control(node, operands, bindings);
    case OpClass::Named: break;
  }
  if (node.is(ops::kMatmul)) return {run_matmul(node, operands)};
  return run_definition(node, operands, bindings);
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  Bindings bindings;
  bindings.set(Dim::symbol("run_count"), 0);
  return run_graph(graph, inputs, bindings);
}

}  // namespace kiln::reference
