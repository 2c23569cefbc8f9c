#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// Leaves the axes with size 1.
using Reducer = Value (*)(Builder& b, Value x, const Extents& axes);

Value as_real(Builder& b, Value x) { return is_float(x.dtype()) ? widened(b, x) : b.cast(x, DType::F64); }

template <ScalarOp kCombiner>
Value combined(Builder& b, Value x, const Extents& axes) {
  return b.reduce(kCombiner, x, axes);
}

Value mean(Builder& b, Value x, const Extents& axes) { return b.mean(x, axes); }
Value sum_of_magnitudes(Builder& b, Value x, const Extents& axes) { return b.sum(b.abs(x), axes); }

Value sum_of_squares(Builder& b, Value x, const Extents& axes) {
  return b.sum(b.mul(widened(b, x), widened(b, x)), axes);
}

Value length(Builder& b, Value x, const Extents& axes) {
  return b.sqrt(sum_of_squares(b, as_real(b, x), axes));
}
Value log_of_sum(Builder& b, Value x, const Extents& axes) { return b.log(b.sum(as_real(b, x), axes)); }

Value log_of_sum_of_powers(Builder& b, Value x, const Extents& axes) {
  x = as_real(b, x);
  const Value largest = b.reduce(ScalarOp::Max, x, axes);
  const Value shift = b.select(b.less(b.abs(largest), kInfinity), largest, 0);
  return b.add(b.log(b.sum(b.exp(b.sub(x, shift)), axes)), shift);
}

template <Reducer kReducer>
Results reduce(Builder& b, const Call& c) {
  const Value x = c[0];
  Extents axes = c.static_list(1, "axes");
  for (i64& axis : axes) axis = resolve_axis(axis, x.rank());
  if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  const Value reduced = b.cast(kReducer(b, x, axes), x.dtype());
  return c.flag("keepdims", true) ? reduced : without_axes(b, reduced, axes);
}

template <ScalarOp kCombiner>
Results position_of(Builder& b, const Call& c) {
  const int axis = c.axis(c[0].rank(), 0);
  const Value position = position_of_best(b, kCombiner, c[0], axis, c.flag("select_last_index"));
  return c.flag("keepdims", true) ? position : b.squeeze(position, axis);
}

template <ScalarOp kCombiner>
Results cumulative(Builder& b, const Call& c) {
  const int axis = resolve_axis(c.static_integer(1, "axis"), c[0].rank());
  Value x = c.flag("reverse") ? b.flip(c[0], axis) : c[0];
  if (c.flag("exclusive")) x = b.pad_axis(x, axis, 1, -1, b.constant(identity_of(kCombiner, x.dtype())));
  x = b.scan(kCombiner, x, axis);
  return c.flag("reverse") ? b.flip(x, axis) : x;
}

Value likelihood_loss(Builder& b, const Call& c, Value log_probabilities) {
  Value labels = b.cast(c.ranked(1, log_probabilities.rank() - 1), DType::I64);
  const Value ignored = c.has("ignore_index") ? b.equal(labels, c.integer("ignore_index"))
                                              : b.full(labels.shape(), 0, DType::Bool);
  labels = b.select(ignored, 0, labels);
  const Value picked = widened(b, b.squeeze(b.take_along(log_probabilities, b.unsqueeze(labels, 1), 1), 1));
  const Value weight = c.has(2) ? widened(b, b.take(c[2], labels, 0)) : b.scalar(1, picked.dtype());
  Value loss = b.select(ignored, 0, b.mul(b.neg(picked), weight));

  const std::string reduction = c.choice("reduction", {"mean", "sum", "none"});
  const auto total = [&](Value x) { return b.reshape(b.sum(x, axis_range(0, x.rank())), {}); };
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = b.div(loss, total(b.select(ignored, 0, weight)));
  return b.cast(loss, c[0].dtype());
}

Results negative_log_likelihood(Builder& b, const Call& c) { return likelihood_loss(b, c, c[0]); }

Results cross_entropy(Builder& b, const Call& c) {
  const Value log_probabilities = log_softmax(b, c[0], 1);
  return {likelihood_loss(b, c, log_probabilities), log_probabilities};
}

constexpr std::string_view kReduceAttributes = "axes keepdims noop_with_empty_axes";
constexpr std::string_view kStaticAxes = "Static axes.";

const Family kReductions(
    "Reductions", {
                      {"ArgMax", position_of<ScalarOp::Max>, 1, "axis keepdims select_last_index"},
                      {"ArgMin", position_of<ScalarOp::Min>, 1, "axis keepdims select_last_index"},
                      {"CumProd", cumulative<ScalarOp::Mul>, 2, "exclusive reverse", "Static axis."},
                      {"CumSum", cumulative<ScalarOp::Add>, 2, "exclusive reverse", "Static axis."},
                      {"NegativeLogLikelihoodLoss", negative_log_likelihood, 3, "ignore_index reduction"},
                      {"ReduceL1", reduce<sum_of_magnitudes>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceL2", reduce<length>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceLogSum", reduce<log_of_sum>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceLogSumExp", reduce<log_of_sum_of_powers>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceMax", reduce<combined<ScalarOp::Max>>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceMean", reduce<mean>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceMin", reduce<combined<ScalarOp::Min>>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceProd", reduce<combined<ScalarOp::Mul>>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceSum", reduce<combined<ScalarOp::Add>>, 2, kReduceAttributes, kStaticAxes},
                      {"ReduceSumSquare", reduce<sum_of_squares>, 2, kReduceAttributes, kStaticAxes},
                      {"SoftmaxCrossEntropyLoss", cross_entropy, 3, "ignore_index reduction"},
                  });

}  // namespace
}  // namespace kiln::network
