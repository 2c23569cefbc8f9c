// Norms, softmax and GELU, however an exporter spelled them.
#include <cmath>
#include <numbers>

#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// A statistic as the tensor that was reduced sees it, without the broadcast and the casts on the way back.
Value statistic(Value value) { return uncast(unbroadcast(uncast(value))); }

bool same(Value a, Value b) { return a && b && uncast(a) == uncast(b); }

/// `factor` times the mean of `x` over `axes`.
struct Mean {
  Value x;
  Extents axes;
  double factor = 1;

  bool is_plain_mean_of(Value value, const Extents& over) const {
    return same(x, value) && axes == over && nearly(factor, 1, value.dtype());
  }
};

Mean as_mean(Value value) {
  auto [sum, factor] = unscaled(statistic(value));
  std::optional<Dim> divisor;
  if (sum.made_by(ops::kDiv) && (divisor = splat_dim(sum.node->inputs[1]))) sum = sum.node->inputs[0];
  const Node* reduce = uncast(sum).made_by(ops::kReduce);
  if (!reduce || combiner_of(*reduce) != ScalarOp::Add || !is_float(sum.dtype())) return {};
  Mean mean{reduce->inputs[0], reduce->attrs.integers("axes"), factor};
  Dim count = 1;
  for (const i64 axis : mean.axes) count *= mean.x.dim(axis);
  if (divisor == count) return mean;
  if (divisor || !count.is_static() || count == 0) return {};
  mean.factor *= static_cast<double>(count.value());
  return mean;
}

/// x, if `value` is x * x.
Value squared(Value value) {
  const Node* mul = value ? uncast(value).made_by(ops::kMul) : nullptr;
  return mul && same(mul->inputs[0], mul->inputs[1]) ? mul->inputs[0] : Value();
}

/// x, if `value` is x less its mean over `axes`.
Value centered(Value value, const Extents& axes) {
  const Node* sub = uncast(value).made_by(ops::kSub);
  return sub && as_mean(sub->inputs[1]).is_plain_mean_of(sub->inputs[0], axes) ? sub->inputs[0] : Value();
}

/// If `value` is a multiple of the mean of y * y, that mean. For a centered y, it may be written as the mean
/// square less the squared mean.
Mean as_mean_square(Value value, Value y) {
  if (const Mean mean = as_mean(value); same(squared(mean.x), y)) return mean;
  value = uncast(value);
  if (value.made_by(ops::kMax) && splat(value.node->inputs[1]) == 0) value = value.node->inputs[0];
  if (!value.made_by(ops::kSub)) return {};
  const Mean square = as_mean(value.node->inputs[0]);
  const Value x = centered(y, square.axes);
  const Value mean = squared(value.node->inputs[1]);
  if (!x || !mean || !same(squared(square.x), x) || !nearly(square.factor, 1, y.dtype())) return {};
  return as_mean(mean).is_plain_mean_of(x, square.axes) ? square : Mean();
}

/// y / sqrt(radicand) as a normalize, if the radicand is y's mean square plus a constant.
Value normalized(Rewriter& rw, Value y, Value radicand) {
  if (!radicand) return {};
  radicand = uncast(radicand);
  double epsilon = 0;
  if (const auto added = radicand.made_by(ops::kAdd) ? splat(radicand.node->inputs[1]) : std::nullopt) {
    epsilon = *added;
    radicand = radicand.node->inputs[0];
  }
  const Mean mean = as_mean_square(radicand, y);
  if (!mean.x || mean.factor <= 0 || epsilon < 0) return {};
  if (nearly(mean.factor, 1, y.dtype())) return rw.normalize(y, mean.axes, epsilon, false);
  return rw.mul(rw.normalize(y, mean.axes, epsilon / mean.factor, false), 1 / std::sqrt(mean.factor));
}

// y / sqrt(mean(y * y) + epsilon), or times rsqrt, with perhaps a scale multiplied in on either side first.
Replacement recognise_rms_norm(Rewriter& rw, const Node& node) {
  if ((!node.is(ops::kMul) && !node.is(ops::kDiv)) || !is_float(node.types[0].dtype)) return {};
  const OpDef& root = node.is(ops::kMul) ? ops::kRsqrt : ops::kSqrt;
  const auto attempt = [&](Value y, Value divisor, Value scale = {}) -> Value {
    const Value result = normalized(rw, y, operand_of(statistic(divisor), root));
    return result && scale ? rw.mul(result, stretch(rw, scale, y.shape())) : result;
  };
  for (int side = 0; side < (node.is(ops::kMul) ? 2 : 1); ++side) {
    const Value y = node.inputs[side];
    const Value divisor = node.inputs[1 - side];
    if (const Value result = attempt(y, divisor)) return result;
    const Node* scaled_y = y.made_by(ops::kMul);
    const Node* scaled_root = node.is(ops::kMul) ? unbroadcast(divisor).made_by(ops::kMul) : nullptr;
    for (const int i : {0, 1}) {
      Value result = scaled_y ? attempt(scaled_y->inputs[i], divisor, scaled_y->inputs[1 - i]) : Value();
      if (!result && scaled_root) result = attempt(y, scaled_root->inputs[i], scaled_root->inputs[1 - i]);
      if (result) return result;
    }
  }
  return {};
}

Replacement recognise_centering(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kNormalize)) return {};
  const Value x = centered(node.inputs[0], node.attrs.integers("axes"));
  if (!x) return {};
  return rw.cast(rw.emit(ops::kNormalize, {x}, node.attrs.with({"center", true})).result(),
                 node.types[0].dtype);
}

// x * k + (shift - mean(x) * k) is (x - mean(x)) * k + shift, which is how the other rules know a norm.
Replacement center_before_scaling(Rewriter& rw, const Node& node) {
  const Node* scaled = node.is(ops::kAdd) ? node.inputs[0].made_by(ops::kMul) : nullptr;
  const Node* offset = scaled ? unbroadcast(node.inputs[1]).made_by(ops::kSub) : nullptr;
  const Node* scaled_mean = offset ? unbroadcast(offset->inputs[1]).made_by(ops::kMul) : nullptr;
  if (!scaled_mean) return {};
  for (const int i : {0, 1}) {
    for (const int j : {0, 1}) {
      const Value x = scaled->inputs[i];
      const Value mean = unbroadcast(scaled_mean->inputs[j]);
      if (unbroadcast(scaled->inputs[1 - i]) != unbroadcast(scaled_mean->inputs[1 - j])) continue;
      if (!same(as_mean(mean).x, x)) continue;
      const Value y = rw.sub(x, stretch(rw, mean, x.shape()));
      return rw.add(rw.mul(y, scaled->inputs[1 - i]), stretch(rw, offset->inputs[0], x.shape()));
    }
  }
  return {};
}

/// The one axis over which `value` combines `x`, if it does.
std::optional<i64> reduced_axis(Value value, Value x, ScalarOp combiner) {
  const Node* reduce = statistic(value).made_by(ops::kReduce);
  if (!reduce || combiner_of(*reduce) != combiner || !same(reduce->inputs[0], x)) return std::nullopt;
  const Extents axes = reduce->attrs.integers("axes");
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

Replacement recognise_softmax(Rewriter& rw, const Node& node) {
  const Value x = node.is(ops::kDiv) ? operand_of(node.inputs[0], ops::kExp) : Value();
  const auto axis = x ? reduced_axis(node.inputs[1], node.inputs[0], ScalarOp::Add) : std::nullopt;
  return axis ? rw.softmax(x, *axis) : Value();
}

// Softmax subtracts the maximum itself.
Replacement drop_softmax_shift(Rewriter& rw, const Node& node) {
  const Node* sub = node.is(ops::kSoftmax) ? node.inputs[0].made_by(ops::kSub) : nullptr;
  if (!sub || reduced_axis(sub->inputs[1], sub->inputs[0], ScalarOp::Max) != node.attrs.integer("axis"))
    return {};
  return rw.emit(ops::kSoftmax, {sub->inputs[0]}, node.attrs).result();
}

// Both ops are wide inside, so casts to f32 and back around them add nothing.
Replacement drop_casts_around_statistics(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kCast) || node.inputs[0].dtype() != DType::F32) return {};
  const Node& inner = *node.inputs[0].node;
  if ((!inner.is(ops::kNormalize) && !inner.is(ops::kSoftmax)) || rw.uses(inner.result()) > 1) return {};
  const Value x = operand_of(inner.inputs[0], ops::kCast);
  if (!x || x.dtype() != node.types[0].dtype || (x.dtype() != DType::F16 && x.dtype() != DType::BF16))
    return {};
  return rw.emit(*inner.op, {x}, inner.attrs).result();
}

// x * (1 + erf(x / sqrt(2))) is twice gelu(x), wherever the factor of a half is put.
Replacement recognise_gelu(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kMul)) return {};
  const DType dtype = node.types[0].dtype;
  for (const int side : {0, 1}) {
    const Scaled gate = unscaled(node.inputs[side]);
    if (!gate.base.made_by(ops::kAdd)) continue;
    const Scaled erf = unscaled(gate.base.node->inputs[0]);
    if (!erf.base.made_by(ops::kErf) || splat(gate.base.node->inputs[1]) != erf.factor) continue;
    const Scaled argument = unscaled(erf.base.node->inputs[0]);
    const Scaled other = unscaled(node.inputs[1 - side]);
    if (argument.base != other.base) continue;
    const double input_factor = argument.factor * std::numbers::sqrt2;
    const double result_factor = 2 * gate.factor * erf.factor;
    if (nearly(input_factor, 1, dtype)) return rw.mul(rw.gelu(other.base), result_factor * other.factor);
    if (nearly(input_factor, other.factor, dtype))
      return rw.mul(rw.gelu(node.inputs[1 - side]), result_factor);
  }
  return {};
}

}  // namespace

Rules activation_rules() {
  return {recognise_rms_norm, recognise_centering,          center_before_scaling, recognise_softmax,
          drop_softmax_shift, drop_casts_around_statistics, recognise_gelu};
}

}  // namespace kiln::passes
