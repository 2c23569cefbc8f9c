#include "network/operators/common.h"

#include <algorithm>
#include <numbers>

namespace kiln::network {

Value plus_optional(Builder& b, Value x, Value addend) {
  return addend ? b.add(x, b.cast(addend, x.dtype())) : x;
}
Value times_optional(Builder& b, Value x, Value factor) {
  return factor ? b.mul(x, b.cast(factor, x.dtype())) : x;
}

Value scaled(Builder& b, Value x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? b.mul(x, factor) : b.cast(b.mul(b.cast(x, DType::F64), factor), x.dtype());
}

Value along_axis(Builder& b, Value vector, int axis, int rank) {
  if (!vector) return vector;
  if (vector.size() == 1) return b.reshape(vector, {});
  Shape shape(rank, 1);
  shape[resolve_axis(axis, rank)] = vector.size();
  return b.reshape(vector, shape);
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Extents resolve_axes(Extents axes, int rank) {
  for (i64& axis : axes) axis = resolve_axis(axis, rank);
  for (const i64 axis : axes) require(std::ranges::count(axes, axis) == 1, "axis {} is listed twice", axis);
  return axes;
}

Value without_axes(Builder& b, Value x, const Extents& axes) {
  Shape assumed = x.shape();
  for (const i64 axis : axes) assumed[axis] = 1;
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(x.dim(axis));
  }
  return b.reshape(b.assume_shape(x, assumed), kept);
}

Value pick(Builder& b, Value x, i64 axis, const Dim& position) {
  return b.squeeze(b.slice_axis(x, axis, position, 1), axis);
}

std::vector<Value> split(Builder& b, Value x, int axis, const Shape& sizes) {
  Dim total = 0;
  for (const Dim& size : sizes) total += size;
  b.check(is_equal(total, x.dim(axis)), "parts that add up to {} do not fill an axis of size {}",
          {total, x.dim(axis)});
  std::vector<Value> parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(b.slice_axis(x, axis, start, size));
    start += size;
  }
  return parts;
}

Value from_either_end(const Call& call, Value indices, const Dim& size) {
  Builder& b = call.frame().builder();
  require(is_integer(indices.dtype()), "indices must be integers, not {}", indices.dtype());
  const std::optional<Tensor> known = call.frame().contents().constant(indices, 0);
  const Value wide = b.cast(indices, DType::I64);
  if (known && std::ranges::all_of(known->to_integers(), [](i64 index) { return index >= 0; })) return wide;
  return b.select(b.less(wide, 0), b.add(wide, size), wide);
}

Value log_softmax(Builder& b, Value x, int axis) {
  const Value wide = widened(b, x);
  const Value shifted = b.sub(wide, b.reduce(ScalarOp::Max, wide, {axis}));
  return b.cast(b.sub(shifted, b.log(b.sum(b.exp(shifted), {axis}))), x.dtype());
}

Value tanh_gelu(Builder& b, Value x) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value wide = widened(b, x);
  const Value inner = b.mul(wide, b.add(b.mul(b.mul(wide, wide), kSlope * 0.044715), kSlope));
  return b.cast(b.mul(b.mul(wide, 0.5), b.add(b.tanh(inner), 1)), x.dtype());
}

}  // namespace kiln::network
