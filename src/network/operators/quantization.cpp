#include "network/operators/quantization.h"

namespace kiln::network {
namespace {

Value scaled_op(Builder& b, const OpDef& op, Value x, Value scale, Value zero, Attrs attrs = {}) {
  return b.emit(op, {x, b.broadcast_to(scale, x.shape()), b.broadcast_to(zero, x.shape())}, std::move(attrs))
      .result();
}

/// A scale or zero point for the whole of input 0, for each place along an axis, or for each block of one.
Value lined_up(Builder& b, const Call& c, Value parameter) {
  if (!parameter) return parameter;
  if (parameter.size() == 1 || c[1].size() == 1) return b.reshape(parameter, {});
  const int axis = c.axis(c[0].rank(), 1);
  const i64 block = c.integer("block_size", 0);
  if (block <= 0) return along_axis(b, parameter, axis, c[0].rank());
  require(parameter.rank() == c[0].rank(), "blocks {} do not fit shape {}", parameter.shape(), c[0].shape());
  return spread_blocks(b, parameter, axis, block, c[0].dim(axis));
}

Results quantize_linear(Builder& b, const Call& c) {
  const Value zero = c.has(2) ? lined_up(b, c, c[2]) : b.scalar(0, c.dtype("output_dtype", DType::U8));
  return quantize(b, c[0], lined_up(b, c, c[1]), zero, c.flag("saturate", true));
}

Results dequantize_linear(Builder& b, const Call& c) {
  const Value scale = b.cast(c[1], c.dtype("output_dtype", c[1].dtype()));
  return dequantize(b, c[0], lined_up(b, c, scale), lined_up(b, c, c.optional(2)));
}

Results dynamic_quantize_linear(Builder& b, const Call& c) { return quantize_dynamically(b, c[0]); }

template <const OpDef& kOp>
Results coded_binary(Builder& b, const Call& c) {
  return coded_result(b, c, b.elementwise(kOp, {real_input(b, c, 0), real_input(b, c, 3)}), 6);
}

Results coded_activation(Builder& b, const Call& c) {
  const std::string name = c.layer().op_type.substr(std::string_view("QLinear").size());
  return coded_result(b, c, activate(b, name, real_input(b, c, 0), c.optional_real("alpha")), 3);
}

Results coded_global_average(Builder& b, const Call& c) {
  const int last = c.flag("channels_last") ? 1 : 0;
  return coded_result(b, c, b.mean(real_input(b, c, 0), axis_range(2 - last, c[0].rank() - last)), 3);
}

Results coded_softmax(Builder& b, const Call& c) {
  const Value x = real_input(b, c, 0);
  const int axis = c.axis(x.rank(), -1);
  const Value rows = c.integer("opset") < 13 ? b.flatten(x, axis, x.rank()) : x;
  return coded_result(b, c, b.reshape(b.softmax(rows, axis), x.shape()), 3);
}

Results coded_where(Builder& b, const Call& c) {
  const Value yes = real_input(b, c, 1);
  return quantize(b, b.select(c[0], yes, real_input(b, c, 4)), c[7], c[8]);
}

Results coded_concat(Builder& b, const Call& c) {
  std::vector<Value> parts;
  for (int first = 2; first < c.items().size(); first += 3) parts.push_back(real_input(b, c, first));
  return quantize(b, b.concat(parts, c.integer("axis")), c[0], c[1]);
}

const Family kQuantization("Quantisation",
                           {
                               {"DequantizeLinear", dequantize_linear, 3, "axis block_size output_dtype"},
                               {"DynamicQuantizeLinear", dynamic_quantize_linear, 1},
                               {"QuantizeLinear", quantize_linear, 3,
                                "axis block_size output_dtype precision saturate", "Divides in f32."},
                               {"com.microsoft.DequantizeLinear", dequantize_linear, 3, "axis"},
                               {"com.microsoft.QLinearAdd", coded_binary<ops::kAdd>, 8},
                               {"com.microsoft.QLinearConcat", coded_concat, kVariadic, "axis"},
                               {"com.microsoft.QLinearGlobalAveragePool", coded_global_average, 5,
                                "channels_last"},
                               {"com.microsoft.QLinearLeakyRelu", coded_activation, 5, "alpha"},
                               {"com.microsoft.QLinearMul", coded_binary<ops::kMul>, 8},
                               {"com.microsoft.QLinearSigmoid", coded_activation, 5},
                               {"com.microsoft.QLinearSoftmax", coded_softmax, 5, "axis opset"},
                               {"com.microsoft.QLinearWhere", coded_where, 9},
                               {"com.microsoft.QuantizeLinear", quantize_linear, 3, "axis"},
                           });

}  // namespace

Value quantize(Builder& b, Value x, Value scale, Value zero, bool saturate) {
  return scaled_op(b, ops::kQuantize, x, scale, zero, {{"saturate", saturate}});
}

Value dequantize(Builder& b, Value x, Value scale, Value zero) {
  return scaled_op(b, ops::kDequantize, x, scale, zero ? zero : b.scalar(0, x.dtype()));
}

Value real_input(Builder& b, const Call& c, int first) {
  return dequantize(b, c[first], c[first + 1], c.optional(first + 2));
}

Value coded_result(Builder& b, const Call& c, Value y, int scale) {
  return quantize(b, y, c[scale], c.has(scale + 1) ? c[scale + 1] : b.scalar(0, c[0].dtype()));
}

std::vector<Value> quantize_dynamically(Builder& b, Value x) {
  const auto extreme = [&](ScalarOp combiner) {
    return b.elementwise(op_of(combiner), {b.reshape(b.reduce(combiner, x, axis_range(0, x.rank())), {}), 0});
  };
  const Value low = extreme(ScalarOp::Min);
  const Value range = b.sub(extreme(ScalarOp::Max), low);
  const Value scale = b.select(b.equal(range, 0), 1, b.div(range, 255));
  const Value zero = quantize(b, b.neg(low), scale, b.scalar(0, DType::U8));
  return {quantize(b, x, scale, zero), scale, zero};
}

}  // namespace kiln::network
