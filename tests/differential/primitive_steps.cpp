#include <cmath>

#include "draft.h"

namespace kiln::test {
namespace {

Value random_reshape(Draft& d, Value x) {
  const int axis = d.any_axis(x);
  if (d.one_in(2)) return d.b.flatten(x, axis, static_cast<int>(d.between(axis, x.rank())));
  for (const i64 factor : {d.between(2, 8), i64{2}}) {
    if (!proves_multiple(x.dim(axis), factor)) continue;
    const Dim rest = x.dim(axis) / factor;
    return d.b.unflatten(x, axis, d.one_in(2) ? Shape{factor, rest} : Shape{rest, factor});
  }
  return {};
}

Value random_slice(Draft& d, Value x) {
  const int axis = d.any_axis(x);
  const Dim& size = x.dim(axis);
  const i64 step = d.any_of({1, 1, 1, 2, 3});
  const Dim skipped = min(d.any_of<Dim>({0, 1, 8, size / 2}), max(size - 1, 0));
  const Dim count = ceil_div(d.one_in(2) ? size - skipped : (size - skipped + 1) / 2, step);
  if (d.one_in(4)) return d.b.slice_axis(x, axis, size - 1 - skipped, count, -step);
  return d.b.slice_axis(x, axis, skipped, count, step);
}

Value random_broadcast(Draft& d, Value x) {
  const int axis = static_cast<int>(d.between(0, x.rank()));
  const Value wide = d.b.unsqueeze(x, axis);
  Shape shape = wide.shape();
  shape[axis] = d.extent(4);
  const Value repeated = d.b.broadcast_to(wide, shape);
  return axis < x.rank() && d.one_in(2) ? d.b.flatten(repeated, axis, axis + 2) : repeated;
}

/// Positions along an axis of that size, which must not be empty.
Value random_positions(Draft& d, const Shape& shape, const Dim& size) {
  const Value any =
      d.one_in(2) || !is_static(shape) ? d.input(shape, DType::I64) : d.weight(shape, DType::I64);
  return d.b.rem(d.b.mul(d.b.abs(any), 7), size);
}

}  // namespace

Value random_view(Draft& d, Value x) {
  if (x.rank() == 0 || d.one_in(7)) return random_broadcast(d, x);
  switch (d.between(0, 2)) {
    case 0: return d.b.transpose(x, d.permutation(x.rank()));
    case 1: return random_reshape(d, x);
    default: return random_slice(d, x);
  }
}

Value random_join(Draft& d, Value x) {
  if (x.rank() == 0) return {};
  const int axis = x.rank() > 1 && d.one_in(2) ? 1 : d.any_axis(x);
  if (d.one_in(3)) {
    const i64 before = d.between(0, 3);
    const i64 after = d.between(0, 2);
    return d.b.pad_axis(x, axis, before, after, d.b.scalar(d.any_of({0, 0, 1}), x.dtype()));
  }
  std::vector<Value> parts{x};
  for (i64 count = d.any_of({1, 1, 2, 9}); count > 0; --count) {
    Value part = d.b.broadcast_to(d.partner(x), x.shape());
    for (const Value earlier : d.values) {
      Shape shape = earlier.shape();
      if (earlier.rank() == x.rank()) shape[axis] = x.dim(axis);
      if (shape == x.shape() && d.one_in(2)) part = earlier;
    }
    parts.insert(parts.begin() + d.between(0, std::ssize(parts)), part);
  }
  return d.b.concat(parts, axis);
}

Value random_indexing(Draft& d, Value x) {
  if (x.rank() == 0) return {};
  const int axis = d.any_axis(x);
  const Dim& size = x.dim(axis);
  if (size.bounds().low < 1) return {};
  switch (d.between(0, 3)) {
    case 0: return d.b.take(x, random_positions(d, {}, size), axis);
    case 1: return d.b.take(x, random_positions(d, {d.extent(9)}, size), axis);
    case 2: return d.b.take_along(x, d.b.rem(d.b.mul(d.b.iota(x.shape(), d.any_axis(x)), 3), size), axis);
    default: break;
  }
  Shape shape = x.shape();
  Shape lined_up(x.rank(), 1);
  shape[axis] = lined_up[axis] = min(size, 3).is_static() ? min(size, 3) : 1;
  std::vector<Value> indices;
  for (int i = 0; i < x.rank(); ++i) {
    indices.push_back(i == axis ? random_positions(d, lined_up, size) : d.b.iota(shape, i));
  }
  const Value updates = d.b.slice_axis(d.b.flip(x, axis), axis, 0, shape[axis]);
  return d.b.scatter(x, updates, indices, d.any_of({ScalarOp::None, ScalarOp::Add, ScalarOp::Max}));
}

Value random_arithmetic(Draft& d, Value x) {
  const Value other = d.partner(x);
  const auto [left, right] = d.one_in(2) ? std::pair(x, other) : std::pair(other, x);
  switch (d.between(0, 6)) {
    case 0: return d.b.sub(left, right);
    case 1: return d.b.mul(left, right);
    case 2: return d.b.select(d.b.less(left, right), left, right);
    case 3: return d.b.div(left, d.b.add(d.b.abs(right), 1));
    case 4: {
      if (x.rank() == 0) return {};
      const Value positions = d.b.iota(x.shape(), d.any_axis(x));
      return d.b.select(d.b.equal(d.b.rem(positions, 3), 0), left, right);
    }
    default: return d.b.add(left, right);
  }
}

// Narrowing may change a computed float's last digits, so only what is exact is ranked or made an integer.
Value random_conversion(Draft& d, Value x) {
  if (is_float(x.dtype())) {
    const DType dtype = d.any_of({DType::Bool, DType::U8, DType::I8, DType::I32, DType::I64, DType::F16});
    Shape shape = x.shape();
    for (Dim& dim : shape) dim = dim.is_static() || dim.as_symbol() ? dim : 1;
    return d.b.add(x, d.b.mul(d.b.cast(d.input(shape, dtype), x.dtype()), 0.25));
  }
  if (x.rank() > 0 && d.one_in(2)) return d.b.cast(d.b.argsort(x, d.any_axis(x), d.one_in(2)), x.dtype());
  return d.b.cast(d.b.cast(x, d.any_of({DType::Bool, DType::I8, DType::U16, DType::I64, DType::F64})),
                  x.dtype());
}

Value random_reduction(Draft& d, Value x) {
  if (x.rank() == 0) return {};
  Extents axes = d.permutation(x.rank());
  axes.resize(d.between(1, x.rank()));
  Dim count = 1;
  for (const i64 axis : axes) count *= x.dim(axis);
  const bool scans = d.one_in(5);
  Value result;
  if (d.one_in(2) && (scans || count.bounds().low > 0)) {
    const ScalarOp combiner = d.any_of({ScalarOp::Min, ScalarOp::Max});
    result = scans ? d.b.scan(combiner, x, axes[0]) : d.b.reduce(combiner, x, axes);
  } else if (!scans && is_float(x.dtype()) && count.bounds().low > 0) {
    result = d.b.mean(x, axes);
  } else {
    if (is_float(x.dtype())) x = d.b.mul(x, 1 / std::sqrt(static_cast<double>(d.largest(count) + 1)));
    result = scans ? d.b.scan(ScalarOp::Add, x, axes[0]) : d.b.sum(x, axes);
  }
  return d.one_in(3) ? d.b.sub(x, result) : result;
}

}  // namespace kiln::test
