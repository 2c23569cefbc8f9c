// Operators that cut, join and pad.
#include <algorithm>

#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// A bound of a slice as a position from the front, not yet clamped. Huge ones become the nearest that
/// matters.
Dim from_front(const Dim& bound, const Dim& size, const KnownSizes& sizes) {
  if (bound.bounds().low >= kMaxExtent || bound.bounds().low >= size.bounds().high) return size;
  if (bound.bounds().high <= -kMaxExtent || bound.bounds().high < -size.bounds().high) return -1;
  if (sizes.is_non_negative(bound)) return bound;
  return choose(is_less(bound, 0), bound + size, bound);
}

struct Cut {
  Dim start, count;
};

// The start of an empty slice does not matter, so each bound is clamped on one side only.
Cut forward_cut(const Dim& first, const Dim& end, i64 step, const Dim& size, const KnownSizes& sizes) {
  const Dim stop = min(end, size);
  const bool starts_inside = first.bounds().high < 0 || sizes.is_non_negative(first);
  const Dim start = sizes.is_non_negative(first) ? first : max(first, 0);
  const Dim span = starts_inside ? stop - start : min(stop - first, stop);
  return {start, ceil_div(sizes.is_non_negative(span) ? span : max(span, 0), step)};
}

Cut backward_cut(const Dim& first, const Dim& end, i64 step, const Dim& size) {
  const Dim start = first == size - 1 ? first : min(max(first, 0), size - 1);
  return {start, ceil_div(max(start - max(end, -1), 0), -step)};
}

Results slice(Builder& b, const Call& c) {
  const Value x = c[0];
  Extents axes = resolve_axes(c.static_list(3, "axes"), x.rank());
  Extents steps = c.static_list(4, "steps");
  const Shape starts = c.offset_list(1, "starts");
  const Shape ends = c.offset_list(2, "ends");
  if (axes.empty()) axes = resolve_axes(axis_range(0, std::ssize(starts)), x.rank());
  if (steps.empty()) steps.assign(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "starts {}, ends {}, axes {} and steps {} differ in length", starts, ends, axes, steps);

  KnownSizes& sizes = c.frame().contents().sizes();
  Shape all_starts(x.rank(), 0);
  Shape all_steps(x.rank(), 1);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim& size = x.dim(axes[i]);
    const i64 step = std::clamp(steps[i], -kMaxExtent, kMaxExtent);
    require(step != 0, "a step is 0");
    sizes.add(size);
    const Dim first = from_front(starts[i], size, sizes);
    const Dim end = from_front(ends[i], size, sizes);
    const Cut cut =
        step > 0 ? forward_cut(first, end, step, size, sizes) : backward_cut(first, end, step, size);
    all_starts[axes[i]] = cut.count == 0 ? 0 : cut.start;
    all_steps[axes[i]] = cut.count.bounds().high <= 1 ? 1 : step;
    shape[axes[i]] = cut.count;
  }
  return b.slice(x, all_starts, all_steps, shape);
}

Results concat(Builder& b, const Call& c) {
  // Exporters write an empty cache as a vector, whatever the rank of what joins it.
  std::vector<Value> parts = c.values();
  const int rank = std::ranges::max(parts, {}, &Value::rank).rank();
  std::erase_if(parts, [&](Value part) { return part.rank() != rank && part.size() == 0; });
  return b.concat(parts, c.integer("axis"));
}

Results split_tensor(Builder& b, const Call& c) {
  const Value x = c[0];
  const int axis = c.axis(x.rank(), 0);
  const i64 count = std::ssize(c.layer().outputs);
  Shape sizes = c.has(1) ? c.frame().sizes(c[1]) : to_shape(c.integers("split"));
  if (sizes.empty() && c.has("num_outputs")) {
    const Dim part = ceil_div(x.dim(axis), count);
    sizes.assign(count, part);
    sizes.back() = x.dim(axis) - part * (count - 1);
    b.check(is_less_equal(0, sizes.back()), "a size of {} cannot be split in {}", {x.dim(axis), count});
  }
  if (sizes.empty()) sizes.assign(count, x.dim(axis) / count);
  require(sizes.size() == count, "sizes {} do not fit {} outputs", sizes, count);
  return split(b, x, axis, sizes);
}

/// Where each position of a padded axis, counted from the start of the data, reads from.
Value padded_source(Builder& b, std::string_view mode, Value position, const Dim& size, const Dim& reach) {
  if (mode == "edge" || size == 1) return b.clamp(position, 0, size - 1);
  if (mode == "wrap") return b.rem(b.add(b.rem(position, size), size), size);
  const Dim period = max(size * 2 - 2, 1);
  const Value folded = proves_less_equal(reach, size - 1) ? b.abs(position) : b.rem(b.abs(position), period);
  return b.min(folded, b.sub(size * 2 - 2, folded));
}

Value pad_from_data(Builder& b, std::string_view mode, Value x, const Shape& before, const Shape& after) {
  Shape cut_before;
  Shape cut_after;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(x.dim(axis) + before[axis] + after[axis]);
    cut_before.push_back(min(before[axis], 0));
    cut_after.push_back(min(after[axis], 0));
  }
  x = b.pad(x, cut_before, cut_after, b.scalar(0, x.dtype()));
  if (shape == x.shape()) return x;

  std::vector<Value> indices;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Value position = b.iota(shape, axis);
    const Dim reach = max(before[axis], after[axis]);
    indices.push_back(
        shape[axis] == x.dim(axis)
            ? position
            : padded_source(b, mode, b.sub(position, max(before[axis], 0)), x.dim(axis), reach));
  }
  return b.gather(x, indices);
}

Results pad(Builder& b, const Call& c) {
  const Value x = c[0];
  const Extents axes = c.has(3) ? resolve_axes(c.static_list(3, "axes"), x.rank()) : axis_range(0, x.rank());
  const Shape pads = c.offset_list(1, "pads");
  require(pads.size() == 2 * axes.size(), "pads {} do not fit {} axes", pads, axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const std::string mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode != "constant") return pad_from_data(b, mode, x, before, after);
  const bool has_fill = c.has(2) && c[2].size() != 0;
  return b.pad(x, before, after, has_fill ? c[2] : b.scalar(c.real("value", 0), x.dtype()));
}

Results center_crop_pad(Builder& b, const Call& c) {
  Value x = c[0];
  const Extents axes = c.has("axes") ? resolve_axes(c.integers("axes"), x.rank()) : axis_range(0, x.rank());
  const Shape sizes = c.frame().sizes(c[1]);
  require(sizes.size() == axes.size(), "sizes {} do not fit {} axes", sizes, axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    const Dim added = max(growth, 0);
    x = b.pad_axis(x, axes[i], added / 2, added - added / 2, b.scalar(0, x.dtype()));
    x = b.slice_axis(x, axes[i], max(-growth, 0) / 2, sizes[i]);
  }
  return x;
}

Results triangle(Builder& b, const Call& c) {
  const Value x = c[0];
  const Value row = b.iota(x.shape(), -2);
  const Value diagonal = c.has(1) ? b.add(row, b.reshape(c[1], {})) : row;
  const Value column = b.iota(x.shape(), -1);
  return b.select(c.flag("upper", true) ? b.less_equal(diagonal, column) : b.less_equal(column, diagonal), x,
                  0);
}

const Family kSlicing("Slicing and padding",
                      {
                          {"CenterCropPad", center_crop_pad, 2, "axes"},
                          {"Concat", concat, kVariadic, "axis"},
                          {"Pad", pad, 4, "mode pads value", "Static axes."},
                          {"Slice", slice, 5, "axes ends starts", "Static axes and steps."},
                          {"Split", split_tensor, 2, "axis num_outputs split"},
                          {"Trilu", triangle, 2, "upper"},
                      });

}  // namespace
}  // namespace kiln::network
