// Gathers and scatters.
#include <algorithm>

#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// The gather as a view, if its indices are known and evenly spaced.
std::optional<Value> gather_as_slice(Builder& b, const Call& c, int axis) {
  const Value x = c[0];
  const Dim& size = x.dim(axis);
  std::optional<Shape> indices = c.frame().contents().integers(c[1]);
  if (!indices || indices->empty()) return std::nullopt;
  const Shape given = *indices;
  for (Dim& index : *indices) {
    if (!c.frame().contents().sizes().is_non_negative(index)) index += is_less(index, 0) * size;
  }
  const Dim step = indices->size() > 1 ? (*indices)[1] - (*indices)[0] : 1;
  if (!step.is_static() || step == 0) return std::nullopt;
  for (std::size_t i = 1; i < indices->size(); ++i) {
    if ((*indices)[i] - (*indices)[i - 1] != step) return std::nullopt;
  }
  for (const std::size_t i : {std::size_t{0}, given.size() - 1}) {
    b.check(is_less_equal(0, (*indices)[i]) * is_less((*indices)[i], size),
            "index {} is outside an axis of size {}", {given[i], size});
  }
  return b.unflatten(b.slice_axis(x, axis, indices->front(), indices->size(), step), axis, c[1].shape());
}

Results gather(Builder& b, const Call& c) {
  const int axis = c.axis(c[0].rank(), 0);
  if (const std::optional<Value> view = gather_as_slice(b, c, axis)) return *view;
  return b.take(c[0], from_either_end(c, c[1], c[0].dim(axis)), axis);
}

Results gather_elements(Builder& b, const Call& c) {
  const int axis = c.axis(c[0].rank(), 0);
  return b.take_along(c[0], from_either_end(c, c[1], c[0].dim(axis)), axis);
}

/// One index for each axis of input 0, where the last axis of input 1 holds those after the batch axes.
std::vector<Value> spread_tuples(Builder& b, const Call& c, int batch_axes) {
  const Value data = c[0];
  const Value tuples = c[1];
  const i64 length = c.frame().static_size(tuples.dim(-1), "the length of an index");
  const int outer_rank = tuples.rank() - 1;
  require(batch_axes >= 0 && batch_axes <= outer_rank && length <= data.rank() - batch_axes,
          "indices {} do not fit data {}", tuples.shape(), data.shape());
  const int indexed_end = batch_axes + static_cast<int>(length);
  Shape lined_up = part_of(tuples.shape(), 0, outer_rank);
  const Shape shape = joined(lined_up, part_of(data.shape(), indexed_end, data.rank()));
  lined_up.resize(shape.size(), 1);

  std::vector<Value> indices;
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (axis < batch_axes || axis >= indexed_end) {
      indices.push_back(b.iota(shape, axis < batch_axes ? axis : axis - data.rank()));
    } else {
      const Value index = from_either_end(c, pick(b, tuples, -1, axis - batch_axes), data.dim(axis));
      indices.push_back(b.broadcast_to(b.reshape(index, lined_up), shape));
    }
  }
  return indices;
}

Results gather_tuples(Builder& b, const Call& c) {
  const i64 batch_axes = c.integer("batch_dims", 0);
  require(batch_axes >= 0 && batch_axes < c[0].rank(), "batch_dims {} does not fit shape {}", batch_axes,
          c[0].shape());
  return b.gather(c[0], spread_tuples(b, c, static_cast<int>(batch_axes)));
}

ScalarOp scatter_combiner(const Call& c) {
  const std::string name = c.choice("reduction", {"none", "add", "mul", "min", "max"});
  return name == "none" ? ScalarOp::None : find_op(name)->scalar;
}

Results scatter_tuples(Builder& b, const Call& c) {
  require(c[0].rank() > 0, "the data is a scalar");
  const std::vector<Value> indices = spread_tuples(b, c, 0);
  return b.scatter(c[0], b.assume_shape(c[2], indices[0].shape()), indices, scatter_combiner(c));
}

/// The indices of an element's own place in `shape`, but for `index` along `axis`.
std::vector<Value> indices_along(Builder& b, const Shape& shape, Value index, int axis) {
  std::vector<Value> indices;
  for (int i = 0; i < shape.size(); ++i) indices.push_back(i == axis ? index : b.iota(shape, i));
  return indices;
}

Results scatter_elements(Builder& b, const Call& c) {
  const int axis = c.axis(c[0].rank(), 0);
  const Value updates = c.ranked(2, c[0].rank());
  const Value index = b.assume_shape(from_either_end(c, c[1], c[0].dim(axis)), updates.shape());
  return b.scatter(c[0], updates, indices_along(b, updates.shape(), index, axis), scatter_combiner(c));
}

Results scatter_into_cache(Builder& b, const Call& c) {
  const Value cache = c[0];
  const Value update = c.ranked(1, cache.rank());
  const int axis = c.axis(cache.rank(), -2);
  Value index = plus_optional(b, b.iota(update.shape(), axis), along_axis(b, c.optional(2), 0, cache.rank()));
  if (c.choice("mode", {"linear", "circular"}) == "circular") index = b.rem(index, cache.dim(axis));
  return b.scatter(cache, update, indices_along(b, update.shape(), index, axis));
}

Results reverse_sequence(Builder& b, const Call& c) {
  const Value x = c[0];
  const int time_axis = resolve_axis(c.integer("time_axis", 0), x.rank());
  const Value lengths = along_axis(b, c[1], resolve_axis(c.integer("batch_axis", 1), x.rank()), x.rank());
  const Value time = b.iota(x.shape(), time_axis);
  return b.take_along(x, b.select(b.less(time, lengths), b.sub(b.sub(lengths, 1), time), time), time_axis);
}

const Family kIndexing("Gathers and scatters",
                       {
                           {"Gather", gather, 2, "axis"},
                           {"GatherElements", gather_elements, 2, "axis"},
                           {"GatherND", gather_tuples, 2, "batch_dims"},
                           {"ReverseSequence", reverse_sequence, 2, "batch_axis time_axis"},
                           {"Scatter", scatter_elements, 3, "axis"},
                           {"ScatterElements", scatter_elements, 3, "axis reduction"},
                           {"ScatterND", scatter_tuples, 3, "reduction"},
                           {"TensorScatter", scatter_into_cache, 3, "axis mode"},
                       });

}  // namespace
}  // namespace kiln::network
