#include "passes/precision/magnitudes.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "ir/layer_ops.h"
#include "passes/constants.h"
#include "passes/match.h"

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
    case ScalarOp::Gelu:
    case ScalarOp::Min:
    case ScalarOp::Max: return greatest_from(0);
    case ScalarOp::Select: return greatest_from(1);
    case ScalarOp::Add:
    case ScalarOp::Sub: return operand(0) + operand(1);
    case ScalarOp::Mul: return operand(0) * operand(1);
    case ScalarOp::Sin:
    case ScalarOp::Cos:
    case ScalarOp::Tanh:
    case ScalarOp::Erf:
    case ScalarOp::Sigmoid: return 1;
    default: return kUnknown;
  }
}

/// The greatest sum of magnitudes over the middle axis of 16-bit weights [outer, depth, inner].
double greatest_gain(const Tensor& weights, i64 depth, i64 inner) {
  static const auto kMagnitudes = [] {
    std::vector<float> table(1 << 15);
    for (u32 bits = 0; bits < table.size(); ++bits) table[bits] = f16{static_cast<u16>(bits)}.get();
    return table;
  }();
  const std::span<const u16> elements = weights.elements<const u16>();
  double greatest = 0;
  for (auto next = elements.begin(); next != elements.end();) {
    std::vector<double> sums(inner);
    for (i64 k = 0; k < depth; ++k) {
      for (double& sum : sums) sum += kMagnitudes[*next++ & 0x7fff];
    }
    for (const double sum : sums) greatest = std::max(greatest, std::isnan(sum) ? kUnknown : sum);
  }
  return greatest;
}

double bound_of_layer(const Node& node, const std::vector<double>& bounds) {
  const double x = bounds[node.inputs[0].node->id];
  if (node.is(ops::kSoftmax)) return 1;
  if (node.is(ops::kPool)) return x;
  if (node.is(ops::kAttention)) return bounds[node.inputs[2].node->id];
  if (node.is(ops::kNormalize) && node.attrs.real("epsilon") >= 0) {
    double count = 1;
    for (const i64 axis : node.attrs.integers("axes")) count *= bound_of(node.inputs[0].dim(axis));
    return std::sqrt(count);
  }
  if (x == kUnknown || (!node.is(ops::kMatmul) && !node.is(ops::kConv))) return kUnknown;
  const Value w = unbroadcast(node.inputs[1]);
  const auto summed = [&](Value weights) {
    return node.is(ops::kConv) ? product(std::span(weights.shape()).subspan(1)) : weights.dim(-2);
  };
  if (!w.made_by(ops::kConstant) || w.dtype() != DType::F16 || summed(w) != summed(node.inputs[1]))
    return kUnknown;
  return x * greatest_gain(w.node->attrs.tensor("value"), summed(w).value(),
                           node.is(ops::kConv) ? 1 : w.dim(-1).value());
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

std::vector<double> activation_bounds(const Graph& graph) {
  constexpr i64 kMostReadElements = 1 << 14;  // scales and biases, but not filters
  std::vector<double> bounds;
  for (const auto& node : graph.nodes()) {
    double bound = kUnknown;
    if (node->types.size() != 1 || !is_float(node->types[0].dtype)) {
      if (node->types.size() == 1) bound = bound_of(node->types[0].dtype);  // integers may wrap around
    } else if (node->is(ops::kConstant)) {
      if (node->result().size().value() <= kMostReadElements)
        bound = largest_magnitude(node->attrs.tensor("value"));
    } else {
      bound = node->op->op_class == OpClass::Named ? bound_of_layer(*node, bounds) : bound_of(*node, bounds);
    }
    bounds.push_back(std::fmin(bound, kUnknown));
  }
  return bounds;
}

}  // namespace kiln::passes
