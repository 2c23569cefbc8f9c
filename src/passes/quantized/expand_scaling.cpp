// An 8-bit product is so fast that every instruction of its epilogue counts. The scales of its operands, a
// batch norm and the scale of its result become one factor for each channel.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "passes/match.h"
#include "passes/quantized/coded.h"
#include "passes/quantized/steps.h"

namespace kiln::passes {
namespace {

/// Keeps the time linear in the graph's size.
constexpr int kMostSteps = 8;

/// Rebuilds float arithmetic in f32, with a factor moved into its constants.
class Folder {
 public:
  explicit Folder(Rewriter& rw) : rw_(rw) {}

  /// The constant that `x` spreads; null if it is none.
  Value constant_in(Value x) const {
    while (x.made_by(ops::kBroadcast) || rounds_nothing(*x.node)) x = x.node->inputs[0];
    return rw_.is_constant(x) ? rw_.cast(x, DType::F32) : Value();
  }

  /// x * factor, for a constant factor. `positive` says that all its elements are.
  Value times(Value x, Value factor, bool positive, int steps = kMostSteps) {
    if (const Value constant = constant_in(x))
      return splat(constant) == 0 ? constant : rw_.mul(constant, factor);
    if (const Value folded = folded_into(x, factor, positive, steps)) return folded;
    // A multiplication and then an addition are one instruction.
    const Value sum = unrounded(x);
    const bool shifts = sum.made_by(ops::kAdd) && rw_.uses(sum) <= 1 && may_reassociate(*sum.node);
    const Value shift = shifts ? constant_in(sum.node->inputs[1]) : Value();
    if (!shift) return rw_.mul(widened(x), factor);
    return rw_.add(rw_.mul(widened(sum.node->inputs[0]), factor), rw_.mul(shift, factor));
  }

  /// The same, if it takes no multiplication more; else null.
  Value folded_into(Value x, Value factor, bool positive, int steps = kMostSteps, int readers = 1) {
    const Node& node = *x.node;
    if (steps == 0 || (rw_.uses(x) > readers && !is_scaled_codes(x)) || !may_reassociate(node)) return {};
    if (node.is(ops::kSelect)) return positive ? folded_into_slopes(node, factor, steps - 1) : Value();
    const auto fold = [&](int operand) {
      return folded_into(node.inputs[operand], factor, positive, steps - 1);
    };
    const auto other = [&](int operand) { return times(node.inputs[operand], factor, positive, steps - 1); };
    if (rounds_nothing(node)) return fold(0);
    if (node.is(ops::kMul)) {
      const Value constant = constant_in(node.inputs[1]);
      return constant ? rw_.mul(widened(node.inputs[0]), rw_.mul(constant, factor)) : Value();
    }
    const bool limits = (node.is(ops::kMax) || node.is(ops::kMin)) && positive && constant_in(node.inputs[1]);
    if (!limits && !node.is(ops::kAdd) && !node.is(ops::kSub)) return {};
    if (const Value left = fold(0)) return rw_.elementwise(*node.op, {left, other(1)});
    const Value right = limits ? Value() : fold(1);
    return right ? rw_.elementwise(*node.op, {other(0), right}) : Value();
  }

  /// x + shift, for a constant shift.
  Value plus(Value x, Value shift) {
    x = widened(x);
    const Value bias = x.made_by(ops::kAdd) && rw_.uses(x) <= 1 ? constant_in(x.node->inputs[1]) : Value();
    return bias ? rw_.add(x.node->inputs[0], rw_.add(bias, shift)) : rw_.add(x, shift);
  }

  Value widened(Value x) const { return rw_.cast(unrounded(x), DType::F32); }

  Value unrounded(Value x) const {
    while (rounds_nothing(*x.node) && rw_.uses(x) <= 1) x = x.node->inputs[0];
    return x;
  }

  /// Whether `x` is a scaled sum of products of codes, with or without a bias, that nothing else reads.
  bool is_coded_layer(Value x) const {
    for (int step = 0; step < kMostSteps && rw_.uses(x) <= 1; ++step) {
      const Node& node = *x.node;
      if (node.types[0].dtype == DType::I32) return is_product(node);
      if (is_product(node)) return bits_of(node.inputs[0].dtype()) == 8;
      const bool affine =
          (node.is(ops::kMul) || node.is(ops::kAdd)) && may_reassociate(node) && constant_in(node.inputs[1]);
      const bool converts = node.is(ops::kCast) && node.inputs[0].dtype() == DType::I32;
      if (!affine && !converts && !rounds_nothing(node)) break;
      x = node.inputs[0];
    }
    return false;
  }

  static bool may_reassociate(const Node& node) { return node.narrowed || node.types[0].dtype == DType::F32; }

 private:
  /// Each reader of such a value computes it for itself.
  bool is_scaled_codes(Value x) const {
    while (rounds_nothing(*x.node)) x = x.node->inputs[0];
    const Value codes = operand_of(operand_of(x, ops::kMul), ops::kCast);
    return codes && bits_of(codes.dtype()) <= 8 && !is_product(*codes.node);
  }

  /// select(x < 0, x * slope, x) grows with x.
  Value folded_into_slopes(const Node& select, Value factor, int steps) {
    const Value test = select.inputs[0], sloped = select.inputs[1], x = select.inputs[2];
    if (operand_of(test, ops::kLess) != x || operand_of(sloped, ops::kMul) != x || rw_.uses(test) != 1 ||
        rw_.uses(sloped) != 1) {
      return {};
    }
    const Value limit = constant_in(test.node->inputs[1]), slope = constant_in(sloped.node->inputs[1]);
    const Value scaled =
        limit && slope && splat(limit) == 0 ? folded_into(x, factor, true, steps, 3) : Value();
    return scaled ? rw_.select(rw_.less(scaled, 0), rw_.mul(scaled, slope), scaled) : Value();
  }

  Rewriter& rw_;
};

Value merge_into_coded_layer(Rewriter& rw, const Node& node) {
  const bool scales = node.is(ops::kMul) || node.is(ops::kDiv);
  if ((!scales && !node.is(ops::kAdd) && !node.is(ops::kSub)) || !Folder::may_reassociate(node)) return {};
  Folder folder(rw);
  Value y;
  {
    const Builder::Scope scope(rw, node.origin);
    const Value constant = folder.constant_in(node.inputs[1]);
    if (!constant || !folder.is_coded_layer(node.inputs[0])) return {};
    y = scales
            ? folder.folded_into(node.inputs[0], node.is(ops::kDiv) ? rw.div(1, constant) : constant, false)
            : folder.plus(node.inputs[0], node.is(ops::kSub) ? rw.neg(constant) : constant);
  }
  return y ? rw.cast(y, node.types[0].dtype) : y;
}

Value expand_dequantize(Rewriter& rw, const Node& node) {
  const Coded x = operands_of(node);
  const DType wide = compute_type(node.types[0].dtype);
  Value y = rw.cast(x.codes, wide);
  if (uniform_value(rw, x.zero) != 0) y = rw.sub(y, rw.cast(x.zero, wide));
  return rw.cast(rw.mul(y, rw.cast(x.scale, wide)), node.types[0].dtype);
}

/// `exact` says that the operand is known to the last bit, so that a tie must round as the division has it.
Value expand_quantize(Rewriter& rw, const Node& node, bool exact) {
  const Coded to = operands_of(node);
  const DType dtype = node.types[0].dtype;
  const Value x = node.inputs[0];
  const Value scale = rw.cast(to.scale, DType::F32);
  const Value zero = uniform_value(rw, to.zero) == 0 ? Value() : rw.cast(to.zero, DType::F32);
  // Beyond these a reciprocal, or its product with another scale, could leave f32's range.
  const bool moderate = rw.is_constant(scale) &&
                        uniform_value(rw, rw.bit_and(rw.less(0x1p-60, scale), rw.less(scale, 0x1p60))) == 1;
  exact = exact || !moderate || x.dtype() == DType::F64 || bits_of(dtype) > 8;

  Value y = exact ? rw.div(rw.cast(x, DType::F32), scale) : Folder(rw).times(x, rw.div(1, scale), true);
  y = stretch(rw, y, x.shape());
  if (is_integer(dtype)) y = rw.round(y);
  if (zero) y = rw.add(y, zero);
  // A cast to an integer of whole bytes saturates by itself.
  const bool clamps = is_integer(dtype) ? bits_of(dtype) < 8 : node.attrs.flag("saturate");
  return clamps ? saturating_cast(rw, y, dtype) : rw.cast(y, dtype);
}

/// The nodes whose last bits depend on the order of a sum, or on kiln's choice of types.
std::unordered_set<const Node*> inexact_nodes(const Graph& graph) {
  std::unordered_set<const Node*> inexact;
  for_each_graph(graph, [&](const Graph& each) {
    for (const auto& node : each.nodes()) {
      if (is_product(*node) || node->narrowed || node->is(ops::kNormalize) ||
          std::ranges::any_of(node->inputs, [&](Value x) { return inexact.contains(x.node); })) {
        inexact.insert(node.get());
      }
    }
  });
  return inexact;
}

}  // namespace

Graph expand_scaling(const Graph& graph) {
  const std::unordered_set<const Node*> inexact = inexact_nodes(graph);
  const Rule expand = [&](Rewriter& rw, const Node& node) -> Replacement {
    if (node.types.size() != 1 || rw.is_constant(node.result())) return {};
    if (node.is(ops::kDequantize)) return expand_dequantize(rw, node);
    if (node.is(ops::kQuantize)) return expand_quantize(rw, node, !inexact.contains(&rw.original()));
    return merge_into_coded_layer(rw, node);
  };
  return rewrite_once(graph, {expand});
}

}  // namespace kiln::passes
