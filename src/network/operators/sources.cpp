// Operators that make a tensor from attributes or from sizes.
#include <algorithm>
#include <cmath>

#include "network/operators/common.h"

namespace kiln::network {
namespace {

Results constant(Builder& b, const Call& c) {
  if (c.has("value_string") || c.has("value_strings")) refuse("strings are not supported");
  if (c.has("value_int")) return b.dim(c.integer("value_int"));
  if (c.has("value_float")) return b.scalar(c.real("value_float"), DType::F32);
  if (c.has("value_ints"))
    return b.dims(to_shape(c.integers("value_ints")), {c.integers("value_ints").size()});
  if (c.has("value_floats")) {
    const std::vector<double> values = c.reals("value_floats");
    return b.constant(Tensor::of(DType::F32, {std::ssize(values)}, values));
  }
  // Some exporters write weights this way.
  const Tensor& value = c.tensor(c.has("sparse_value") ? "sparse_value" : "value");
  const bool is_weight = value.size() > kMostTrackedElements && c.wants(0);
  return b.constant(value, is_weight ? c.scope().prefix() + c.layer().outputs[0] : "");
}

Results constant_of_shape(Builder& b, const Call& c) {
  const Value fill = c.has("value") ? b.constant(c.tensor("value").reshaped({})) : b.scalar(0, DType::F32);
  return b.broadcast_to(fill, c.frame().sizes(c[0]));
}

Results shape(Builder& b, const Call& c) {
  const int rank = c[0].rank();
  const auto clamped = [&](i64 axis) {
    return static_cast<int>(std::clamp<i64>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = clamped(c.integer("start", 0));
  const Shape sizes = part_of(c[0].shape(), start, std::max(start, clamped(c.integer("end", rank))));
  for (const Dim& size : sizes) c.frame().contents().sizes().add(size);
  return b.dims(sizes, {sizes.size()});
}

Results size(Builder& b, const Call& c) {
  c.frame().contents().sizes().add(c[0].size());
  return b.dim(c[0].size());
}

Dim range_length(Builder& b, const Call& c, Value start, Value limit, Value step) {
  Contents& contents = c.frame().contents();
  if (!is_float(start.dtype()) && contents.integers(step) == Shape{1} &&
      contents.integers(start) == Shape{0}) {
    const Dim end = c.frame().offsets(limit)[0];
    return contents.sizes().is_non_negative(end) ? end : max(end, 0);
  }
  const auto real = [&](Value x) { return b.cast(x, DType::F64); };
  const Value span = is_float(start.dtype())
                         ? b.sub(real(limit), real(start))
                         : real(b.sub(b.cast(limit, DType::I64), b.cast(start, DType::I64)));
  const Value count = b.cast(b.ceil(b.div(span, real(step))), DType::I64);
  const std::optional<Shape> known = contents.integers(count);
  if (known && contents.sizes().is_non_negative((*known)[0])) return (*known)[0];
  return c.frame().sizes(b.max(count, 0))[0];
}

Results range(Builder& b, const Call& c) {
  const auto scalar = [&](int input) { return widened(b, b.reshape(c[input], {})); };
  const auto is = [&](int input, i64 number) {
    return c.frame().contents().integers(scalar(input)) == Shape{number};
  };
  require(!is(2, 0), "the step is 0");
  Value x = b.cast(b.iota({range_length(b, c, scalar(0), scalar(1), scalar(2))}, 0), scalar(0).dtype());
  if (!is(2, 1)) x = b.mul(x, scalar(2));
  if (!is(0, 0)) x = b.add(x, scalar(0));
  return b.cast(x, c[0].dtype());
}

Results eye_like(Builder& b, const Call& c) {
  const Shape& shape = c.ranked(0, 2).shape();
  return b.cast(b.equal(b.add(b.iota(shape, 0), c.integer("k", 0)), b.iota(shape, 1)),
                c.dtype("dtype", c[0].dtype()));
}

Results one_hot(Builder& b, const Call& c) {
  const Dim depth = c.size(1);
  const int axis = c.axis(c[0].rank() + 1, -1);
  const Value given = b.cast(c[0], DType::I64);
  const Value indices = b.unsqueeze(c.opset() < 11 ? given : from_either_end(c, given, depth), axis);
  Shape shape = indices.shape();
  shape[axis] = depth;
  const Value values = b.reshape(c[2], {2});
  return b.select(b.equal(indices, b.iota(shape, axis)), pick(b, values, 0, 1), pick(b, values, 0, 0));
}

const Family kSources(
    "Constants and sizes",
    {
        {"Constant", constant, 0,
         "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
        {"ConstantOfShape", constant_of_shape, 1, "value"},
        {"EyeLike", eye_like, 1, "dtype k"},
        {"OneHot", one_hot, 3, "axis"},
        {"Range", range, 3, "stash_type"},
        {"Shape", shape, 1, "end start"},
        {"Size", size, 1},
    });

}  // namespace
}  // namespace kiln::network
