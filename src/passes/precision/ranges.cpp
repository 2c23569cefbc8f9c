#include "passes/precision/ranges.h"

#include <algorithm>
#include <cmath>

#include "passes/constants.h"
#include "passes/match.h"
#include "passes/precision/magnitudes.h"
#include "passes/precision/needs.h"

namespace kiln::passes {
namespace {

/// Whether the results are moderate, whatever the operands.
bool is_bounded(const Node& node) {
  switch (node.op->scalar) {
    case ScalarOp::Sign:
    case ScalarOp::Sin:
    case ScalarOp::Cos:
    case ScalarOp::Atan:
    case ScalarOp::Tanh:
    case ScalarOp::Erf:
    case ScalarOp::Sigmoid:
    case ScalarOp::Log:
    case ScalarOp::Asinh:
    case ScalarOp::Acosh: return true;
    default: return node.is(ops::kSoftmax) || node.is(ops::kNormalize);
  }
}

bool accumulates(const Node& node) {
  if (!node.attrs.has("combine")) return false;
  if (combiner_of(node) != ScalarOp::Add) return combiner_of(node) == ScalarOp::Mul;
  if (!node.is(ops::kReduce)) return true;
  Dim terms = 1;
  for (const i64 axis : node.attrs.integers("axes")) terms *= node.inputs[0].dim(axis);
  return terms.bounds().high > kMostShallowDepth;  // a few terms are as good as a few adds
}

}  // namespace

Ranges::Ranges(const Graph& graph, DType narrow, std::function<bool(const Node&)> kept_wide)
    : narrow_(narrow),
      kept_wide_(std::move(kept_wide)),
      largest_exact_integer_(narrow == DType::BF16 ? 256 : 2048) {  // TF32 has as many digits as f16
  visit(graph);
}

Range Ranges::of(Value value) const {
  const auto found = ranges_.find(value);
  return found == ranges_.end() ? Range::Plain : found->second;
}

bool Ranges::is_fixed(Value value) const { return is_constant(*viewed(value).node); }

void Ranges::visit(const Graph& graph) {
  const std::vector<bool> constant = constant_nodes(graph);
  const std::vector<double> bounds = magnitude_bounds(graph, narrow_ != DType::F32);
  for (const auto& node : graph.nodes()) {
    if (constant[node->id]) {
      constants_.insert(node.get());
      continue;
    }
    for (const Value x : node->inputs) {
      if (constant[x.node->id] && !ranges_.contains(x)) ranges_[x] = of_constant(x, bounds[x.node->id]);
    }
    if (node->op->op_class == OpClass::Control) visit_control(*node);
    if (!can_retype(*node) || !is_float(node->types[0].dtype)) continue;
    Range& range = ranges_[node->result()] = of_result(*node);
    const Value x = node->inputs[0];
    if (node->is(ops::kCast) && is_integer(x.dtype()) && bounds[x.node->id] > largest_exact_integer_) {
      range = Range::Position;
    }
    if (kept_wide_(*node) && !is_bounded(*node) && !node->is(ops::kBroadcast)) range = Range::Huge;
  }
}

void Ranges::visit_control(const Node& node) {
  for (const auto& [name, attr] : node.attrs.entries()) {
    const auto* nested = std::get_if<GraphPtr>(&attr);
    if (!nested) continue;
    for (std::size_t i = 1; const Port& input : (*nested)->inputs())
      ranges_[input.value] = of(node.inputs[i++]);
    visit(**nested);
    const std::vector<Port>& outputs = (*nested)->outputs();
    for (const Value result : node.results()) {
      const Value inner = outputs[outputs.size() - node.types.size() + result.index].value;
      const bool unread = is_constant(*inner.node) && !ranges_.contains(inner);
      ranges_[result] = std::max(of(result), unread ? of_constant(inner, HUGE_VAL) : of(inner));
    }
  }
}

Range Ranges::of_constant(Value value, double bound) const {
  if (value.dtype() != DType::F32 || narrow_ == DType::F32) return Range::Plain;
  const double least_normal = narrow_ == DType::F16 ? 0x1p-14 : 0x1p-126;
  const double greatest = narrow_ == DType::F16 ? 65504 : 0x1.fep127;
  if (bound > greatest) {
    const Value source = unbroadcast(value);
    const std::vector<Tensor> results = evaluate_constant(*source.node);
    if (!results.empty()) bound = largest_magnitude(results[source.index]);
  }
  if (bound > greatest) return Range::Huge;
  if (bound > 0 && bound < least_normal) return Range::Tiny;
  return bound > largest_exact_integer_ ? Range::Statistic : Range::Plain;
}

Range Ranges::of_operand(const Node& node, int operand) const {
  const Value x = node.inputs[operand];
  const bool adds = node.is(ops::kAdd) || node.is(ops::kSub) || node.is(ops::kMax) || node.is(ops::kMin);
  if (!adds || of(x) != Range::Tiny || of(node.inputs[1 - operand]) == Range::Tiny) return of(x);
  // A tiny scalar is an epsilon, there to be felt. Anything else so small is lost in the other operand.
  return splat(x) ? Range::Statistic : Range::Plain;
}

Range Ranges::of_operands(const Node& node) const {
  Range worst = Range::Plain;
  for (int i = 0; i < node.inputs.size(); ++i) {
    if (!has_own_type(node, i)) worst = std::max(worst, of_operand(node, i));
  }
  return worst;
}

Range Ranges::of_result(const Node& node) const {
  if (is_bounded(node)) return Range::Plain;
  if (is_product(node)) return of_product(node);
  if (node.op->op_class == OpClass::Elementwise) return of_elementwise(node);
  return std::max(of_operands(node), accumulates(node) ? Range::Statistic : Range::Plain);
}

Range Ranges::of_product(const Node& node) const {
  const Range worst = of_operands(node);
  if (worst < Range::Position) return Range::Plain;
  if (worst == Range::Position) return product_depth(node) <= kMostShallowDepth ? worst : Range::Plain;
  // Extreme weights make extreme results, but one layer on that is no longer known.
  const bool by_weights =
      std::ranges::any_of(node.inputs, [&](Value x) { return of(x) == worst && is_fixed(x); });
  return by_weights ? worst : Range::Statistic;
}

Range Ranges::of_quotient(Value a, Value b) const {
  if (of(b) == Range::Tiny) return Range::Huge;
  if (is_fixed(a)) return std::max(of(a), Range::Statistic);
  if (of(a) > Range::Statistic) return of(a);
  if (of(b) == Range::Huge) return Range::Statistic;
  const bool normalises = of(b) == Range::Statistic && b.made_by(ops::kBroadcast) && !is_fixed(b);
  const Value summed = operand_of(a, ops::kReduce);
  return normalises || (summed && of(summed) == Range::Plain) ? Range::Plain : of(a);
}

Range Ranges::of_elementwise(const Node& node) const {
  const Range worst = of_operands(node);
  const Value a = node.inputs[node.is(ops::kSelect) ? 1 : 0];
  const Value b = node.inputs.back();
  const Value other = is_activation(a) ? b : is_activation(b) ? a : Value();
  switch (node.op->scalar) {
    case ScalarOp::Exp: return Range::Statistic;
    case ScalarOp::Rsqrt:
    case ScalarOp::Pow:
    case ScalarOp::Sinh:
    case ScalarOp::Cosh: return std::max(worst, Range::Statistic);
    case ScalarOp::Div: return of_quotient(a, b);
    case ScalarOp::Mul:
      if (a == b) return std::max(worst, Range::Statistic);
      if (!other || is_fixed(other)) return worst;
      if (worst == Range::Position) return Range::Statistic;  // most often a mask
      return worst == Range::Statistic && other.made_by(ops::kBroadcast) ? Range::Plain : worst;
    case ScalarOp::Select: return other && worst == Range::Statistic ? Range::Plain : worst;
    case ScalarOp::Min:
    case ScalarOp::Max: {
      const double limit = splat(b).value_or(0);
      const bool loose = of(b) != Range::Tiny && (node.is(ops::kMin) ? limit > 0 : limit < 0);
      return loose ? of(a) : worst;  // a far limit makes nothing large
    }
    case ScalarOp::Cast:
      if (node.types[0].dtype != DType::F32) return worst == Range::Statistic ? worst : Range::Plain;
      return a.dtype() == DType::F64 ? std::max(worst, Range::Statistic) : worst;
    default: return worst;
  }
}

}  // namespace kiln::passes
