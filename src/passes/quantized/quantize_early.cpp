// What only moves or picks elements can as well do so with codes, which take less memory.
#include <algorithm>

#include "ir/layer_ops.h"
#include "passes/match.h"
#include "passes/quantized/coded.h"
#include "passes/quantized/steps.h"

namespace kiln::passes {
namespace {

Value requantized(Rewriter& rw, const Node& quantize, Value x, Value scale, Value zero) {
  const Builder::Scope scope(rw, quantize.origin);
  return rw
      .emit(ops::kQuantize, {x, stretch(rw, scale, x.shape()), stretch(rw, zero, x.shape())}, quantize.attrs)
      .result();
}

Value source_of(Value x) {
  while (rounds_nothing(*x.node)) x = x.node->inputs[0];
  return x;
}

bool is_positive(Rewriter& rw, Value scale) {
  return rw.is_constant(scale) && uniform_value(rw, rw.less(0, scale)) == 1;
}

// u8 codes around 128 are i8 codes around 0, and i8 codes from -128 are u8 codes from 0.
Replacement choose_type_without_zero_point(Rewriter& rw, const Node& node) {
  const Node* quantize = node.is(ops::kDequantize) ? node.inputs[0].made_by(ops::kQuantize) : nullptr;
  if (!quantize) return {};
  const DType dtype = quantize->types[0].dtype;
  if (dtype != DType::I8 && dtype != DType::U8) return {};
  const double shifted = dtype == DType::U8 ? 128 : -128;
  if (uniform_value(rw, node.inputs[2]) != shifted || uniform_value(rw, quantize->inputs[2]) != shifted)
    return {};
  const Value zero = rw.full(node.types[0].shape, 0, dtype == DType::U8 ? DType::I8 : DType::U8);
  const Value codes = requantized(rw, *quantize, quantize->inputs[0], quantize->inputs[1], zero);
  return rw.emit(ops::kDequantize, {codes, node.inputs[1], zero}).result();
}

Replacement keep_codes(Rewriter& rw, const Node& node) {
  const Node* before =
      node.is(ops::kQuantize) ? source_of(node.inputs[0]).made_by(ops::kDequantize) : nullptr;
  if (!before || before->inputs[0].dtype() != node.types[0].dtype) return {};
  // A wider code, or one scaled in 16 bits, may not survive the way there and back.
  if (bits_of(node.types[0].dtype) > 8 || before->types[0].dtype != DType::F32) return {};
  if (node.types[0].dtype == DType::F8E5M2) return {};  // its infinities would saturate
  const Coded from = operands_of(*before), to = operands_of(node);
  const auto same = [&](Value a, Value b) {
    return rw.is_constant(a) && rw.is_constant(b) && a.dtype() == b.dtype() &&
           uniform_value(rw, rw.equal(a, b)) == 1;
  };
  return same(from.scale, to.scale) && same(from.zero, to.zero) && is_positive(rw, to.scale) ? from.codes
                                                                                             : Value();
}

/// `parameter` belongs to the result of a node that picks elements of one operand. Gives the operand's, or
/// null.
Value parameter_before(Rewriter& rw, const Node& node, Value parameter) {
  const Value x = node.inputs[0];
  if (node.is(ops::kReshape)) return reshaped_parameter(rw, parameter, node.types[0].shape, x.shape());
  if (node.is(ops::kTranspose)) {
    const Extents perm = node.attrs.integers("perm");
    Extents inverse(perm.size());
    for (i64 axis = 0; axis < perm.size(); ++axis) inverse[perm[axis]] = axis;
    return rw.transpose(parameter, inverse);
  }
  if (parameter.size() == 1) return parameter;
  const bool keeps_channels = node.is(ops::kPool) && varies_only_along(parameter, 1);
  return keeps_channels ? parameter : Value();
}

Value quantize_parts(Rewriter& rw, const Node& quantize, const Node& concat) {
  const Coded to = operands_of(quantize);
  const i64 axis = concat.attrs.integer("axis");
  std::vector<Value> parts;
  for (Dim start = 0; const Value part : concat.inputs) {
    const auto share = [&](Value parameter) {
      return parameter.dim(axis) == 1 ? parameter : rw.slice_axis(parameter, axis, start, part.dim(axis));
    };
    parts.push_back(requantized(rw, quantize, part, share(to.scale), share(to.zero)));
    start += part.dim(axis);
  }
  return rw.concat(parts, axis);
}

Replacement quantize_before_picking(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kQuantize) || rw.is_constant(node.result()) || rw.uses(node.inputs[0]) != 1) return {};
  const Value picked = source_of(node.inputs[0]);
  const Node& picker = *picked.node;
  if (!picks_elements(picker) || rw.uses(picked) != 1) return {};
  const Coded to = operands_of(node);
  if (!rw.is_constant(to.scale) || !rw.is_constant(to.zero)) return {};
  if (picker.is(ops::kConcat)) return quantize_parts(rw, node, picker);
  // The rest of a slice's operand would be quantised for nothing.
  if (picker.is(ops::kSlice) && rw.uses(picker.inputs[0]) != 1) return {};
  // Without saturation the greatest value may become NaN.
  if (picker.is(ops::kPool) && !(is_positive(rw, to.scale) && node.attrs.flag("saturate"))) return {};
  const Value scale = parameter_before(rw, picker, to.scale);
  const Value zero = parameter_before(rw, picker, to.zero);
  if (!scale || !zero) return {};

  std::vector operands{requantized(rw, node, picker.inputs[0], scale, zero)};
  if (picker.is(ops::kPad))
    operands.push_back(requantized(rw, node, picker.inputs[1], rw.reshape(scale, {}), rw.reshape(zero, {})));
  return rw.emit(*picker.op, operands, picker.attrs).result();
}

// A ReLU after a pool or a concat would keep the quantize from passing those.
Replacement quantize_before_relu(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kQuantize) || !is_integer(node.types[0].dtype) || rw.uses(node.inputs[0]) != 1) return {};
  const Value rectified = source_of(node.inputs[0]);
  const Value x = operand_of(rectified, ops::kMax);
  if (!x || rw.uses(rectified) != 1 || rw.uses(x) != 1 || splat(uncast(rectified.node->inputs[1])) != 0)
    return {};
  const Coded to = operands_of(node);
  const bool joins = x.made_by(ops::kConcat) || (x.made_by(ops::kPool) && picks_elements(*x.node));
  if (!joins || !is_positive(rw, to.scale)) return {};
  const Value codes = requantized(rw, node, x, to.scale, to.zero);
  const bool saturates = !is_signed_integer(codes.dtype()) && uniform_value(rw, to.zero) == 0;
  return saturates ? codes : rw.max(codes, node.inputs[2]);
}

}  // namespace

Graph quantize_early(const Graph& graph) {
  return rewrite(rewrite_once(graph, {choose_type_without_zero_point}),
                 {keep_codes, quantize_before_picking, quantize_before_relu});
}

}  // namespace kiln::passes
