// Operators that pick elements by their values. Most give results whose size depends on the data.
#include "ir/loops.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// The flat positions of the flags that are set, in rising order or at the `ranks` given for them.
Value positions_where(Builder& b, const Call& c, Value flags, Value ranks = {}) {
  const Dim total = flags.size();
  flags = b.reshape(flags, {total});
  const Value ones = b.cast(flags, DType::I64);
  const Value count = b.sum(ones, {0});
  const Value so_far = b.scan(ScalarOp::Add, ones, 0);
  const Value position = b.iota({total}, 0);
  // The others go after them, so that no two elements are written to one place.
  const Value place = b.select(flags, ranks ? b.reshape(ranks, {total}) : b.sub(so_far, 1),
                               b.add(count, b.sub(position, so_far)));
  const Value packed = b.scatter(b.full({total}, 0, DType::I64), position, {place});
  return b.slice_axis(packed, 0, 0, c.frame().sizes(count, std::min(total.bounds().high, kMaxExtent))[0]);
}

/// The index along each axis of flat positions [count], as the rows (axis 0) or columns (axis 1) of a table.
Value unravel(Builder& b, Value positions, const Shape& shape, int axis) {
  if (shape.empty()) return b.full({0, positions.dim(0)}, 0, DType::I64);
  const Shape strides = dense_strides(shape);
  std::vector<Value> indices;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    indices.push_back(b.unsqueeze(b.rem(b.div(positions, strides[i]), shape[i]), axis));
  }
  return b.concat(indices, axis);
}

Results non_zero(Builder& b, const Call& c) {
  return unravel(b, positions_where(b, c, b.cast(c[0], DType::Bool)), c[0].shape(), 0);
}

Results compress(Builder& b, const Call& c) {
  const Value x = c.has("axis") ? c[0] : b.reshape(c[0], {c[0].size()});
  return b.take(x, positions_where(b, c, c.ranked(1, 1)), c.axis(x.rank(), 0));
}

Results top_k(Builder& b, const Call& c) {
  const int axis = c.axis(c[0].rank(), -1);
  const Dim& size = c[0].dim(axis);
  const Dim k = c.has(1) ? c.size(1) : c.integer("k");
  b.check(is_less_equal(k, size), "k is {}, but the axis has only {} elements", {k, size});
  return b.emit(ops::kTopK, {c[0]}, {{"axis", axis}, {"k", k}, {"largest", c.flag("largest", true)}})
      .results();
}

Results suppress_non_maxima(Builder& b, const Call& c) {
  const Value scores = c.ranked(1, 3);
  const Value given = widened(b, b.assume_shape(c[0], {scores.dim(0), scores.dim(2), 4}));
  const Value first = b.slice_axis(given, 2, 0, 2);
  const Value second = b.slice_axis(given, 2, 2, 2);
  const Value boxes = c.flag("center_point_box")
                          ? b.concat({b.sub(first, b.mul(second, 0.5)), b.add(first, b.mul(second, 0.5))}, 2)
                          : b.concat({b.min(first, second), b.max(first, second)}, 2);
  const auto setting = [&](int input, DType dtype) {
    return c.has(input) ? b.cast(b.reshape(c[input], {}), dtype) : b.scalar(0, dtype);
  };
  const Value eligible = c.has(4) ? b.less(setting(4, DType::F32), b.cast(scores, DType::F32))
                                  : b.full(scores.shape(), 1, DType::Bool);
  const Value places =
      b.emit(ops::kNms, {boxes, scores, eligible, setting(2, DType::I64), setting(3, DType::F32)}).result();

  const Value kept = b.less_equal(0, places);
  const Value counts = b.flatten(b.sum(b.cast(kept, DType::I64), {2}), 0, 3);
  const Value starts =
      b.reshape(b.sub(b.scan(ScalarOp::Add, counts, 0), counts), {scores.dim(0), scores.dim(1), 1});
  return unravel(b, positions_where(b, c, kept, b.add(starts, places)), scores.shape(), 1);
}

/// The order that sorts the rows of a matrix: a stable sort by each column, from the last to the first.
Value lexicographic_order(Builder& outer, Value rows) {
  const auto sort_by_column = [&](Builder& b, const Trip& trip) {
    const Value order = trip.carried[0];
    const Value keys = b.gather(trip.arguments[0], {order, b.sub(rows.dim(1) - 1, trip.number)});
    return std::vector{b.take(order, b.argsort(keys, 0, false), 0)};
  };
  return counted_loop(outer, rows.dim(1), {outer.iota({rows.dim(0)}, 0)}, {rows}, sort_by_column)[0];
}

Value inverse_permutation(Builder& b, Value order) {
  return b.scatter(order, b.iota(order.shape(), 0), {order});
}

Results unique(Builder& b, const Call& c) {
  const Value x = c.has("axis") ? c[0] : b.reshape(c[0], {c[0].size()});
  const int axis = c.axis(x.rank(), 0);
  const Dim total = x.dim(axis);
  const Value rows = b.flatten(move_axis(b, x, axis, 0), 1, x.rank());
  const Value order = lexicographic_order(b, rows);
  const Value position = b.iota({total}, 0);
  const Value previous = b.take(order, b.max(b.sub(position, 1), 0), 0);
  const Value repeats =
      b.squeeze(b.reduce(ScalarOp::Min, b.equal(b.take(rows, order, 0), b.take(rows, previous, 0)), {1}), 1);
  const Value starts_run = b.bit_or(b.equal(position, 0), b.bit_not(repeats));

  const Value starts = positions_where(b, c, starts_run);
  const Value ends = b.pad_axis(starts, 0, -1, 1, b.dim(total));
  Value firsts = b.take(order, starts, 0);
  Value counts = b.sub(ends, starts);
  const Value run = b.sub(b.scan(ScalarOp::Add, b.cast(starts_run, DType::I64), 0), 1);
  Value inverse = b.take(run, inverse_permutation(b, order), 0);
  if (!c.flag("sorted", true)) {
    const Value by_appearance = b.argsort(firsts, 0, false);
    firsts = b.take(firsts, by_appearance, 0);
    counts = b.take(counts, by_appearance, 0);
    inverse = b.take(inverse_permutation(b, by_appearance), inverse, 0);
  }
  return {b.take(x, firsts, axis), firsts, inverse, counts};
}

const Family kSelection("Selection", {
                                         {"Compress", compress, 2, "axis"},
                                         {"NonMaxSuppression", suppress_non_maxima, 5, "center_point_box"},
                                         {"NonZero", non_zero, 1},
                                         {"TopK", top_k, 2, "axis k largest sorted"},
                                         {"Unique", unique, 1, "axis sorted"},
                                     });

}  // namespace
}  // namespace kiln::network
