#include "passes/precision/magnitudes.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "ir/layer_ops.h"
#include "passes/constants.h"

namespace kiln::passes {
namespace {

constexpr double kUnknown = std::numeric_limits<double>::infinity();

double bound_of(const Dim& dim) {
  return std::max(std::abs(static_cast<double>(dim.bounds().low)), static_cast<double>(dim.bounds().high));
}

double bound_of(DType dtype) {
  return dtype == DType::Bool ? 1 : is_integer(dtype) ? std::ldexp(1, bits_of(dtype)) : kUnknown;
}

double bound_of(const Node& node, const std::vector<double>& bounds) {
  const auto operand = [&](int index) { return bounds[node.inputs[index].node->id]; };
  const auto greatest_from = [&](int first) {
    double greatest = 0;
    for (int i = first; i < node.inputs.size(); ++i) greatest = std::max(greatest, operand(i));
    return greatest;
  };
  if (node.is(ops::kIota)) return bound_of(node.result().dim(node.attrs.integer("axis")));
  if (node.is(ops::kDims)) {
    double greatest = 0;
    for (const Dim& value : node.attrs.dims("values")) greatest = std::max(greatest, bound_of(value));
    return greatest;
  }
  if (node.op->op_class == OpClass::View) return greatest_from(0);
  if (node.is(ops::kGather)) return operand(0);
  if (node.is(ops::kDequantize)) return (operand(0) + operand(2)) * operand(1);
  switch (node.op->scalar) {
    case ScalarOp::Cast:
    case ScalarOp::Neg:
    case ScalarOp::Abs:
    case ScalarOp::Min:
    case ScalarOp::Max: return greatest_from(0);
    case ScalarOp::Select: return greatest_from(1);
    case ScalarOp::Add:
    case ScalarOp::Sub: return operand(0) + operand(1);
    case ScalarOp::Mul: return operand(0) * operand(1);
    case ScalarOp::Sin:
    case ScalarOp::Cos: return 1;
    default: return kUnknown;
  }
}

}  // namespace

std::vector<double> magnitude_bounds(const Graph& graph, bool read_floats) {
  const auto& nodes = graph.nodes();
  std::vector<double> bounds(nodes.size(), kUnknown);
  std::vector<const Node*> constants;
  for (const auto& node : nodes) {
    if (!node->is(ops::kConstant)) continue;
    const DType dtype = node->types[0].dtype;
    if (is_float(dtype) ? read_floats : bits_of(dtype) > 8) constants.push_back(node.get());
  }
  parallel_jobs(std::ssize(constants), [&](i64 i) {
    bounds[constants[i]->id] = largest_magnitude(constants[i]->attrs.tensor("value"));
  });
  for (const auto& node : nodes) {
    if (node->types.size() != 1) continue;
    const double bound = node->is(ops::kConstant) ? bounds[node->id] : bound_of(*node, bounds);
    bounds[node->id] = std::fmin(bound, bound_of(node->types[0].dtype));
  }
  return bounds;
}

}  // namespace kiln::passes
