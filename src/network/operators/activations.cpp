#include "network/operators/common.h"

namespace kiln::network {
namespace {

Results by_name(Builder& b, const Call& c) {
  return activate(b, c.layer().op_type, c[0], c.optional_real("alpha"), c.optional_real("beta"));
}

Results prelu(Builder& b, const Call& c) {
  const Value x = c[0];
  const Value slope = c.opset() < 7 && c[1].rank() == 1 ? along_axis(b, c[1], 1, x.rank()) : c[1];
  return b.select(b.less(x, 0), b.mul(x, b.broadcast_to(slope, x.shape())), x);
}

Results selu(Builder& b, const Call& c) {
  return b.mul(activate(b, "Elu", c[0], c.real("alpha", 1.6732632423543772)),
               c.real("gamma", 1.0507009873554805));
}

Results celu(Builder& b, const Call& c) {
  const double alpha = c.real("alpha", 1);
  return b.add(b.max(c[0], 0), b.min(b.mul(b.sub(b.exp(b.div(c[0], alpha)), 1), alpha), 0));
}

Results hard_swish(Builder& b, const Call& c) {
  return b.mul(c[0], activate(b, "HardSigmoid", c[0], 1.0 / 6, 0.5));
}
Results mish(Builder& b, const Call& c) { return b.mul(c[0], b.tanh(b.softplus(c[0]))); }
Results swish(Builder& b, const Call& c) {
  return b.mul(c[0], b.sigmoid(scaled(b, c[0], c.real("alpha", 1))));
}

Results quick_gelu(Builder& b, const Call& c) {
  return b.mul(c[0], b.sigmoid(scaled(b, c[0], c.real("alpha", 1.702))));
}

Results gelu(Builder& b, const Call& c) {
  const Value x = plus_optional(b, c[0], c.optional(1));
  return c.choice("approximate", {"none", "tanh"}) == "tanh" ? tanh_gelu(b, x) : b.gelu(x);
}

Results fast_gelu(Builder& b, const Call& c) { return tanh_gelu(b, plus_optional(b, c[0], c.optional(1))); }

Results split_gelu(Builder& b, const Call& c) {
  const Value x = b.add(c[0], c[1]);
  const std::vector<Value> halves = split(b, x, x.rank() - 1, Shape(2, x.dim(-1) / 2));
  return b.mul(halves[0], b.gelu(halves[1]));
}

Results shrink(Builder& b, const Call& c) {
  const Value x = is_float(c[0].dtype()) ? c[0] : b.cast(c[0], DType::F64);
  const double threshold = c.real("lambd", 0.5);
  const double bias = c.real("bias", 0);
  const Value upper = b.select(b.less(threshold, x), b.sub(x, bias), 0);
  return b.cast(b.select(b.less(x, -threshold), b.add(x, bias), upper), c[0].dtype());
}

/// Before opset 13, these work on all the axes from `axis` on as one.
template <class Function>
Value over_softmax_axes(Builder& b, const Call& c, Function function) {
  const Value x = c[0];
  if (c.opset() >= 13) return function(x, c.axis(x.rank(), -1));
  const int axis = c.axis(x.rank(), std::min(1, x.rank() - 1));
  return b.reshape(function(b.flatten(x, axis, x.rank()), axis), x.shape());
}

Results softmax(Builder& b, const Call& c) {
  return over_softmax_axes(b, c, [&](Value x, int axis) { return b.softmax(x, axis); });
}

Results logarithmic_softmax(Builder& b, const Call& c) {
  return over_softmax_axes(b, c, [&](Value x, int axis) { return log_softmax(b, x, axis); });
}

Results hardmax(Builder& b, const Call& c) {
  return over_softmax_axes(b, c, [&](Value x, int axis) {
    return b.cast(b.equal(b.iota(x.shape(), axis), position_of_best(b, ScalarOp::Max, x, axis)), x.dtype());
  });
}

const Family kActivations("Activations", {
                                             {"Celu", celu, 1, "alpha"},
                                             {"Elu", by_name, 1, "alpha"},
                                             {"Gelu", gelu, 1, "approximate"},
                                             {"HardSigmoid", by_name, 1, "alpha beta"},
                                             {"HardSwish", hard_swish, 1},
                                             {"Hardmax", hardmax, 1, "axis"},
                                             {"LeakyRelu", by_name, 1, "alpha"},
                                             {"LogSoftmax", logarithmic_softmax, 1, "axis"},
                                             {"Mish", mish, 1},
                                             {"PRelu", prelu, 2},
                                             {"Relu", by_name, 1},
                                             {"Selu", selu, 1, "alpha gamma"},
                                             {"Shrink", shrink, 1, "bias lambd"},
                                             {"Sigmoid", by_name, 1},
                                             {"Softmax", softmax, 1, "axis"},
                                             {"Softplus", by_name, 1},
                                             {"Softsign", by_name, 1},
                                             {"Swish", swish, 1, "alpha"},
                                             {"Tanh", by_name, 1},
                                             {"ThresholdedRelu", by_name, 1, "alpha"},
                                             {"com.microsoft.BiasGelu", gelu, 2},
                                             {"com.microsoft.BiasSplitGelu", split_gelu, 2},
                                             {"com.microsoft.FastGelu", fast_gelu, 2},
                                             {"com.microsoft.Gelu", gelu, 1},
                                             {"com.microsoft.QuickGelu", quick_gelu, 1, "alpha"},
                                         });

}  // namespace
}  // namespace kiln::network
