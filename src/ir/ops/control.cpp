#include "ir/ops/infer.h"

namespace kiln {

Error failed_check(const Node& check, const Bindings& bindings) {
  std::string message = check.attrs.text("message");
  for (const Dim& value : check.attrs.dims("values")) {
    const std::size_t place = message.find("{}");
    if (place != std::string::npos) message.replace(place, 2, fmt::to_string(value.evaluate(bindings)));
  }
  return Error(check.origin.empty() ? message : fmt::format("{}: {}", describe(check), message));
}

namespace ops {
namespace {

void require_scalar(Value value, DType dtype) {
  require(value.type() == Type{dtype, {}}, "expected a scalar {}, not {}", dtype, value.type());
}

void require_symbols(const Shape& dims) {
  require(std::ranges::all_of(dims, &Dim::as_symbol), "{} are not all symbols", dims);
}

/// Sizes are left out: across a nested graph's boundary, they may go by other symbols.
void require_passable(Value from, Value to) {
  require(from.dtype() == to.dtype() && from.rank() == to.rank(), "a value of type {} is passed as {}",
          from.type(), to.type());
}

void require_arguments(const Graph& graph, std::span<const Value> arguments, std::size_t own_inputs) {
  require(graph.inputs().size() == own_inputs + arguments.size(), "a nested graph has {} inputs, not {}",
          graph.inputs().size(), own_inputs + arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    require_passable(arguments[i], graph.inputs()[own_inputs + i].value);
  }
}

Type result_type(const Node& node, std::size_t index, Value inner, int new_axes) {
  return {inner.dtype(), dims_attr(node, fmt::format("shape{}", index), inner.rank() + new_axes)};
}

std::vector<Type> infer_check(const Node& node) {
  require_operands(node, 0);
  node.attrs.dim("condition");
  node.attrs.text("message");
  node.attrs.dims("values");
  return {};
}

std::vector<Type> infer_bind(const Node& node) {
  require_operands(node, 1);
  require(node.inputs[0].dtype() == DType::I64, "sizes are i64, not {}", node.inputs[0].dtype());
  require_symbols(dims_attr(node, "defines", node.inputs[0].size().value()));
  return {};
}

std::vector<Type> infer_if(const Node& node) {
  require(!node.inputs.empty(), "if needs a condition");
  require_scalar(node.inputs[0], DType::Bool);
  require_symbols(node.attrs.dims("defines"));
  const Graph& yes = *node.attrs.graph("then");
  const Graph& no = *node.attrs.graph("else");
  for (const Graph* branch : {&yes, &no}) require_arguments(*branch, std::span(node.inputs).subspan(1), 0);
  require(yes.outputs().size() == no.outputs().size(), "the branches have {} and {} outputs",
          yes.outputs().size(), no.outputs().size());
  std::vector<Type> types;
  for (std::size_t i = 0; i < yes.outputs().size(); ++i) {
    require_passable(no.outputs()[i].value, yes.outputs()[i].value);
    types.push_back(result_type(node, i, yes.outputs()[i].value, 0));
  }
  return types;
}

std::vector<Type> infer_loop(const Node& node) {
  const Graph& body = *node.attrs.graph("body");
  const std::size_t carried = node.attrs.integer("carried");
  require(carried < body.outputs().size() && node.inputs.size() >= carried + 2,
          "a loop cannot carry {} values", carried);
  require_symbols(node.attrs.dims("defines"));
  require_scalar(node.inputs[0], DType::I64);
  require_scalar(node.inputs[1], DType::Bool);
  require_arguments(body, std::span(node.inputs).subspan(2), 1);
  require_scalar(body.inputs()[0].value, DType::I64);
  require_scalar(body.outputs()[0].value, DType::Bool);
  std::vector<Type> types;
  for (std::size_t i = 0; i + 1 < body.outputs().size(); ++i) {
    const Value inner = body.outputs()[i + 1].value;
    if (i < carried) require_passable(inner, body.inputs()[i + 1].value);
    types.push_back(result_type(node, i, inner, i < carried ? 0 : 1));
  }
  return types;
}

}  // namespace

const OpDef kCheck{"check", OpClass::Control, infer_check};
const OpDef kBind{"bind", OpClass::Control, infer_bind};
const OpDef kIf{"if", OpClass::Control, infer_if};
const OpDef kLoop{"loop", OpClass::Control, infer_loop};
const OpRegistration kControl{&kCheck, &kBind, &kIf, &kLoop};

}  // namespace ops
}  // namespace kiln
