// Operators that read a picture at computed places.
#include <array>

#include "ir/loops.h"
#include "ir/ops/interpolation.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

Results grid_sample(Builder& b, const Call& c) {
  std::string mode = c.text("mode", "linear");
  if (mode.starts_with("bi")) mode.erase(0, 2);
  Shape grid = c.ranked(1, c[0].rank()).shape();
  require(!grid.empty(), "the grid is a scalar");
  grid.front() = c[0].dim(0);
  grid.back() = c[0].rank() - 2;
  const Attrs attrs{{"mode", mode},
                    {"padding", c.text("padding_mode", "zeros")},
                    {"coordinates", std::string(c.flag("align_corners") ? "centers" : "edges")}};
  return b.emit(ops::kGridSample, {c[0], b.assume_shape(c[1], grid)}, attrs).result();
}

/// Sums of products rather than a matrix product, which could be given TF32.
Results affine_grid(Builder& b, const Call& c) {
  const Value theta = widened(b, c.ranked(0, 3));
  const Shape size = c.frame().sizes(c[1]);
  const int axes = static_cast<int>(size.size()) - 2;
  require(axes > 0, "size {} has no spatial axis", size);
  Shape lined_up(axes + 2, 1);
  lined_up.front() = theta.dim(0);
  lined_up.back() = axes;
  const Value matrix = b.assume_shape(theta, {theta.dim(0), axes, axes + 1});
  const auto column = [&](int which) { return b.reshape(pick(b, matrix, 2, which), lined_up); };
  Value grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Dim& length = size[axis + 2];
    const Value twice =
        b.mul(b.cast(along_axis(b, b.iota({length}, 0), axis + 1, axes + 2), theta.dtype()), 2);
    const Value place =
        c.flag("align_corners") ? b.div(twice, max(length - 1, 1)) : b.div(b.add(twice, 1), length);
    grid = b.add(grid, b.mul(b.sub(place, 1), column(axes - 1 - axis)));
  }
  return b.cast(grid, c[0].dtype());
}

// Regions differ in how many places they read, so each trip of a loop reads one place for every bin of every
// region. Values here broadcast to [regions, channels, rows, columns].

/// Column `which` of a table with one row for each region.
Value region_column(Builder& b, Value table, int which) {
  return b.reshape(pick(b, table, 1, which), {table.dim(0), 1, 1, 1});
}

Value bin_numbers(Builder& b, const Shape& shape, int axis, DType dtype) {
  return b.cast(along_axis(b, b.iota({shape[axis]}, 0), axis, 4), dtype);
}

Dim largest_count(Builder& b, const Call& c, Value counts) {
  return c.frame().sizes(b.max(b.reduce(ScalarOp::Max, b.cast(counts, DType::I64), {0, 1, 2, 3}), 0))[0];
}

/// Where each bin's places lie along one axis: `count` of them, from `first` on and `step` apart.
struct Places {
  Value first, step, count;
};

using PlaceReader = std::function<Value(Builder& b, Value x, Value image, Value row, Value column)>;

Value combine_places(Builder& outer, ScalarOp combiner, Value x, Value images, const Shape& shape,
                     const std::array<Places, 2>& places, const std::array<Dim, 2>& most,
                     const PlaceReader& read) {
  const DType dtype = places[0].first.dtype();
  std::vector<Value> arguments{x, images};
  for (const Places& axis : places) arguments.insert(arguments.end(), {axis.first, axis.step, axis.count});
  const auto body = [&](Builder& b, const Trip& trip) {
    Value active = b.scalar(1, DType::Bool);
    const auto position = [&](int axis, Value number) {
      const auto own = std::span(trip.arguments).subspan(2 + 3 * axis);
      active = b.bit_and(active, b.less(b.cast(number, dtype), own[2]));
      return b.add(own[0], b.mul(b.cast(number, dtype), own[1]));
    };
    const Value row = position(0, b.div(trip.number, most[1]));
    const Value column = position(1, b.rem(trip.number, most[1]));
    const Value seen = read(b, trip.arguments[0], trip.arguments[1], row, column);
    return std::vector{
        b.select(active, b.elementwise(op_of(combiner), {trip.carried[0], seen}), trip.carried[0])};
  };
  const Value initial = outer.broadcast_to(outer.constant(identity_of(combiner, dtype)), shape);
  return counted_loop(outer, most[0] * most[1], {initial}, arguments, body)[0];
}

/// RoiAlign's reading of one place: its four weighted neighbours, added or the largest of them.
Value read_between(Builder& b, ScalarOp combiner, Value x, Value image, Value row, Value column) {
  Value outside = b.scalar(0, DType::Bool);
  const auto taps_at = [&](Value position, const Dim& size) {
    outside = b.bit_or(outside, b.bit_or(b.less(position, -1), b.less(size, position)));
    return ops::taps_around(b, "linear", b.clamp(position, 0, size - 1), 0);
  };
  const std::vector<ops::Tap> columns = taps_at(column, x.dim(3));
  Value total;
  for (const ops::Tap& y : taps_at(row, x.dim(2))) {
    for (const ops::Tap& across : columns) {
      const Value corner =
          b.gather(x, {image, b.iota({x.dim(1), 1, 1}, 0), ops::clamped_index(b, y.index, x.dim(2)),
                       ops::clamped_index(b, across.index, x.dim(3))});
      const Value term = b.mul(widened(b, corner), b.mul(y.weight, across.weight));
      total = total ? b.elementwise(op_of(combiner), {total, term}) : term;
    }
  }
  return b.select(outside, 0, total);
}

Results roi_align(Builder& b, const Call& c) {
  const Value x = c.ranked(0, 4);
  const Value regions = b.mul(b.cast(c.ranked(1, 2), compute_type(x.dtype())), c.real("spatial_scale", 1));
  const Shape shape{regions.dim(0), x.dim(1), c.integer("output_height", 1), c.integer("output_width", 1)};
  const bool centered =
      c.text("coordinate_transformation_mode", c.opset() < 16 ? "" : "half_pixel") == "half_pixel";
  const i64 ratio = c.integer("sampling_ratio", 0);
  std::array<Places, 2> places;
  std::array<Dim, 2> most;
  for (int i = 0; i < 2; ++i) {
    const Value start = region_column(b, regions, 1 - i);
    const Value length = b.sub(region_column(b, regions, 3 - i), start);
    const Value bin = b.div(centered ? length : b.max(length, 1), shape[2 + i]);
    const Value count = ratio > 0 ? b.scalar(static_cast<double>(ratio), bin.dtype()) : b.max(b.ceil(bin), 0);
    const Value step = b.div(bin, count);
    const Value corner =
        b.add(b.sub(start, centered ? 0.5 : 0), b.mul(bin_numbers(b, shape, 2 + i, bin.dtype()), bin));
    places[i] = {b.add(corner, b.mul(step, 0.5)), step, count};
    most[i] = ratio > 0 ? ratio : largest_count(b, c, count);
  }
  const ScalarOp combiner = c.choice("mode", {"avg", "max"}) == "avg" ? ScalarOp::Add : ScalarOp::Max;
  const Value total =
      combine_places(b, combiner, x, b.reshape(c[2], {shape[0], 1, 1, 1}), shape, places, most,
                     [&](Builder& inner, Value source, Value image, Value row, Value column) {
                       return read_between(inner, combiner, source, image, row, column);
                     });
  const Value count = b.mul(places[0].count, places[1].count);
  return b.cast(b.select(b.less(0, count), combiner == ScalarOp::Add ? b.div(total, count) : total, 0),
                x.dtype());
}

Value read_pixel(Builder& b, Value x, Value image, Value row, Value column) {
  return widened(b, b.gather(x, {image, b.iota({x.dim(1), 1, 1}, 0), ops::clamped_index(b, row, x.dim(2)),
                                 ops::clamped_index(b, column, x.dim(3))}));
}

Results max_roi_pool(Builder& b, const Call& c) {
  const Value x = c.ranked(0, 4);
  const Value table = b.cast(c.ranked(1, 2), compute_type(x.dtype()));
  const Value scaled_table = b.mul(table, c.real("spatial_scale", 1));
  const Value regions = b.mul(b.sign(scaled_table), b.floor(b.add(b.abs(scaled_table), 0.5)));
  const Shape shape = joined({table.dim(0), x.dim(1)}, to_shape(c.integers("pooled_shape", 2, 1)));
  std::array<Places, 2> places;
  std::array<Dim, 2> most;
  for (int i = 0; i < 2; ++i) {
    const Value start = region_column(b, regions, 2 - i);
    const Value bin = b.div(b.max(b.add(b.sub(region_column(b, regions, 4 - i), start), 1), 1), shape[2 + i]);
    const Value number = bin_numbers(b, shape, 2 + i, bin.dtype());
    const Value first = b.clamp(b.add(start, b.floor(b.mul(number, bin))), 0, x.dim(2 + i));
    const Value end = b.clamp(b.add(start, b.ceil(b.mul(b.add(number, 1), bin))), 0, x.dim(2 + i));
    places[i] = {first, b.scalar(1, bin.dtype()), b.sub(end, first)};
    most[i] = largest_count(b, c, places[i].count);
  }
  const Value largest =
      combine_places(b, ScalarOp::Max, x, region_column(b, table, 0), shape, places, most, read_pixel);
  return b.cast(b.select(b.less(0, b.min(places[0].count, places[1].count)), largest, 0), x.dtype());
}

const Family kSampling(
    "Resizing and sampling",
    {
        {"AffineGrid", affine_grid, 2, "align_corners"},
        {"GridSample", grid_sample, 2, "align_corners mode padding_mode"},
        {"MaxRoiPool", max_roi_pool, 2, "pooled_shape spatial_scale"},
        {"RoiAlign", roi_align, 3,
         "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    });

}  // namespace
}  // namespace kiln::network
