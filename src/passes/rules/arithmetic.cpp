#include <algorithm>
#include <cmath>

#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

bool is_power_of_two(double x) {
  int exponent = 0;
  return std::frexp(std::abs(x), &exponent) == 0.5 && std::abs(exponent) <= 6;  // far from any type's limits
}

/// Whether `to` holds every value of `from`.
bool is_lossless(DType from, DType to) {
  if (from == DType::Bool) return to != DType::F8E8M0;
  if (is_float(from)) return to >= DType::F32 && to >= from;
  if (is_float(to)) return to >= DType::F16 && bits_of(from) * 2 <= bits_of(to);
  return is_integer(to) && bits_of(to) > bits_of(from) && (is_signed_integer(to) || !is_signed_integer(from));
}

// An op whose operands all repeat along an axis runs before they are repeated.
Replacement compute_before_broadcast(Rewriter& rw, const Node& node) {
  if (node.op->op_class != OpClass::Elementwise) return {};
  if (!std::ranges::all_of(node.inputs, [](Value x) { return x.made_by(ops::kBroadcast); })) return {};
  const Shape& shape = node.types[0].shape;
  Shape small = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::all_of(node.inputs, [&](Value x) { return unbroadcast(x).dim(axis) == 1; }))
      small[axis] = 1;
  }
  if (small == shape) return {};
  std::vector<Value> operands;
  operands.reserve(node.inputs.size());
  for (const Value x : node.inputs) operands.push_back(stretch(rw, unbroadcast(x), small));
  return stretch(rw, rw.emit(*node.op, operands, node.attrs).result(), shape);
}

Replacement constant_to_the_right(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kAdd) && !node.is(ops::kMul) && !node.is(ops::kMin) && !node.is(ops::kMax)) return {};
  const auto rank = [&](Value x) { return splat(x) ? 2 : rw.is_constant(unbroadcast(x)) ? 1 : 0; };
  if (rank(node.inputs[0]) <= rank(node.inputs[1])) return {};
  return rw.emit(*node.op, {node.inputs[1], node.inputs[0]}).result();
}

// x * 1, x / 1, x + 0 and x - 0. Only the sign of a zero can tell.
Replacement drop_neutral_operand(Rewriter& /*rw*/, const Node& node) {
  const bool scales = node.is(ops::kMul) || node.is(ops::kDiv);
  if (!scales && !node.is(ops::kAdd) && !node.is(ops::kSub)) return {};
  return splat(node.inputs[1]) == (scales ? 1 : 0) ? node.inputs[0] : Value();
}

// (x * 2) * 0.5 is x; scaling by powers of two rounds nothing.
Replacement merge_exact_scales(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kMul) && !node.is(ops::kDiv)) return {};
  const Scaled outer = scaling(node.result());
  const Scaled inner = outer.base ? scaling(outer.base) : Scaled();
  if (!inner.base || !is_power_of_two(outer.factor) || !is_power_of_two(inner.factor)) return {};
  return bits_of(inner.base.dtype()) < 16 ? Value() : rw.mul(inner.base, outer.factor * inner.factor);
}

Replacement cancel_inverses(Rewriter& /*rw*/, const Node& node) {
  return node.is(ops::kNeg) || node.is(ops::kBitNot) ? operand_of(node.inputs[0], *node.op) : Value();
}

Replacement simplify_select(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kSelect)) return {};
  if (node.inputs[1] == node.inputs[2]) return node.inputs[1];
  if (const auto condition = splat(node.inputs[0])) return node.inputs[*condition != 0 ? 1 : 2];
  const Value negated = operand_of(node.inputs[0], ops::kBitNot);
  return negated ? rw.select(negated, node.inputs[2], node.inputs[1]) : Value();
}

/// Whether the value is a position or a size, or the sum of a few.
bool is_count(Value value, int depth = 3) {
  const Node& source = *viewed(value).node;
  if (source.is(ops::kIota)) return true;
  if (source.is(ops::kAdd)) {
    return depth > 0 && is_count(source.inputs[0], depth - 1) && is_count(source.inputs[1], depth - 1);
  }
  const std::optional<double> number = splat(value);
  const std::optional<Dim> size = splat_dim(value);
  return number ? *number >= 0 && *number <= kMaxExtent
                : size && size->bounds().low >= 0 && size->bounds().high <= kMaxExtent;
}

// An index may count from the end, so each is compared with 0. Most are positions.
Replacement counts_are_not_negative(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kLess) || node.inputs[0].dtype() != DType::I64 || splat(node.inputs[1]) != 0) return {};
  return is_count(node.inputs[0]) ? rw.full(node.types[0].shape, 0, DType::Bool) : Value();
}

Replacement decided_logic(Rewriter& /*rw*/, const Node& node) {
  if ((!node.is(ops::kBitAnd) && !node.is(ops::kBitOr)) || node.types[0].dtype != DType::Bool) return {};
  for (const int side : {0, 1}) {
    const std::optional<double> known = splat(node.inputs[side]);
    if (known) return node.inputs[(*known != 0) == node.is(ops::kBitAnd) ? 1 - side : side];
  }
  return {};
}

Replacement expand_small_power(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kPow) || bits_of(node.types[0].dtype) < 16) return {};
  const Value x = node.inputs[0];
  const std::optional<double> exponent = splat(node.inputs[1]);
  if (exponent == 1) return x;
  if (exponent == 2) return rw.mul(x, x);
  if (exponent == 3) return rw.mul(rw.mul(x, x), x);
  if (!is_float(x.dtype())) return {};
  if (exponent == 0.5) return rw.sqrt(x);
  if (exponent == -0.5) return rw.rsqrt(x);
  return exponent == -1 ? rw.div(1, x) : Value();
}

Replacement reciprocal_of_root(Rewriter& rw, const Node& node) {
  const Value x = node.is(ops::kDiv) ? operand_of(node.inputs[1], ops::kSqrt) : Value();
  return x && splat(node.inputs[0]) == 1 ? rw.rsqrt(x) : Value();
}

// A cast that loses nothing need not come before another.
Replacement merge_casts(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kCast)) return {};
  const Value middle = node.inputs[0];
  const DType dtype = node.types[0].dtype;
  if (middle.dtype() == dtype) return middle;
  const Value x = operand_of(middle, ops::kCast);
  if (!x || !is_lossless(x.dtype(), middle.dtype())) return {};
  // An integer wraps around where the same number as a float saturates.
  if (is_integer(x.dtype()) && is_float(middle.dtype()) && is_integer(dtype) && dtype != x.dtype()) return {};
  return rw.cast(x, dtype);
}

}  // namespace

Rules arithmetic_rules() {
  return {compute_before_broadcast,
          constant_to_the_right,
          drop_neutral_operand,
          merge_exact_scales,
          cancel_inverses,
          simplify_select,
          counts_are_not_negative,
          decided_logic,
          expand_small_power,
          reciprocal_of_root,
          merge_casts};
}

}  // namespace kiln::passes
