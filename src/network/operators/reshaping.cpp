// Operators that put the same elements under another shape or order.
#include <algorithm>

#include "network/limits.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

Results identity(Builder& /*b*/, const Call& c) { return c.items(); }

/// When only the device has the target, it also works out what the 0s and the -1 in it stand for.
Value resolve_target_on_device(Builder& b, const Call& c) {
  const Value x = c[0];
  Value target = c[1];
  if (!c.flag("allowzero")) {
    Shape copied = x.shape();
    copied.resize(target.size().value(), 0);
    target = b.select(b.equal(target, 0), b.dims(copied, target.shape()), target);
  }
  const Value is_open = b.equal(target, -1);
  return b.select(is_open, b.div(x.size(), b.reduce(ScalarOp::Mul, b.select(is_open, 1, target), {0})),
                  target);
}

/// The target, in which only static entries may still be 0 or -1 in their special senses.
Shape reshape_target(Builder& b, const Call& c) {
  Frame& frame = c.frame();
  const Value target = c.ranked(1, 1);
  const i64 rank = at_most(kMostAxes, frame.static_size(target.size(), "the rank of the result"),
                           "the rank of the result");
  if (frame.contents().is_constant(target)) return frame.offsets(target);

  const std::vector<Element> elements = frame.contents().elements(target);
  const auto is_open = [](const Element& element) { return element.known && element.known->numerator == -1; };
  const bool has_open = std::ranges::any_of(elements, is_open);
  std::vector<Value> unknown;
  for (i64 i = 0; i < rank; ++i) {
    if (!elements[i].known)
      unknown.push_back(b.slice_axis(has_open ? target : resolve_target_on_device(b, c), 0, i, 1));
  }
  const Shape bound = unknown.empty() ? Shape() : frame.sizes(b.concat(unknown, 0));
  auto next = bound.begin();
  Shape shape;
  for (const Element& element : elements) shape.push_back(element.known ? element.known->numerator : *next++);
  return shape;
}

/// `total` over the other sizes, cancelled size by size, which keeps the result as simple as the operand's.
Dim open_size(Shape total, const Shape& others) {
  Dim divisor = 1;
  for (const Dim& size : others) {
    const auto same = std::ranges::find(total, size);
    if (same == total.end()) {
      divisor *= size;
    } else {
      total.erase(same);
    }
  }
  return product(total) / divisor;
}

Results reshape(Builder& b, const Call& c) {
  const Value x = c[0];
  Shape shape = reshape_target(b, c);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !c.flag("allowzero")) shape[axis] = x.dim(axis);
  }
  require(std::ranges::count(shape, -1) <= 1, "the target {} has more than one -1", shape);
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = open_size(x.shape(), shape);
  }
  return b.reshape(x, shape);
}

Results flatten(Builder& b, const Call& c) {
  const Value x = c[0];
  const int axis = c.integer("axis", 1) == x.rank() ? x.rank() : c.axis(x.rank(), 1);
  return b.flatten(b.flatten(x, axis, x.rank()), 0, axis);
}

Results squeeze(Builder& b, const Call& c) {
  const Value x = c[0];
  Extents axes = resolve_axes(c.static_list(1, "axes"), x.rank());
  if (!axes.empty()) return without_axes(b, x, axes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (c.frame().static_size(is_equal(x.dim(axis), 1), "which sizes are 1") == 1) axes.push_back(axis);
  }
  return without_axes(b, x, axes);
}

Results unsqueeze(Builder& b, const Call& c) {
  Extents axes = c.static_list(1, "axes");
  axes = resolve_axes(axes, c[0].rank() + static_cast<int>(axes.size()));
  std::ranges::sort(axes);
  Shape shape = c[0].shape();
  for (const i64 axis : axes) shape.insert(shape.begin() + axis, 1);
  return b.reshape(c[0], shape);
}

Results transpose(Builder& b, const Call& c) {
  Extents perm = resolve_axes(c.integers("perm"), c[0].rank());
  if (perm.empty()) {
    perm = axis_range(0, c[0].rank());
    std::ranges::reverse(perm);
  }
  return b.transpose(c[0], perm);
}

Results expand(Builder& b, const Call& c) {
  return b.broadcast_to(c[0], b.broadcast_shape(c[0].shape(), c.frame().sizes(c[1])));
}

Results tile(Builder& b, const Call& c) {
  const Value x = c[0];
  const Shape repeats = c.frame().sizes(c[1]);
  require(repeats.size() == x.rank(), "repeats {} do not fit shape {}", repeats, x.shape());
  Shape spread;
  Shape repeated;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      spread.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    if (repeats[axis] == 1 || x.dim(axis) != 1) {
      spread.push_back(x.dim(axis));
      repeated.push_back(x.dim(axis));
    }
    shape.push_back(x.dim(axis) * repeats[axis]);
  }
  return b.reshape(b.broadcast_to(b.reshape(x, spread), repeated), shape);
}

i64 block_size(const Call& c) {
  const i64 block = at_most(kMostParts, c.integer("blocksize"), "blocksize");
  require(block > 0, "the block size is {}", block);
  return block;
}

Results depth_to_space(Builder& b, const Call& c) {
  const Value x = c.ranked(0, 4);
  const i64 block = block_size(c);
  const Dim channels = x.dim(1) / (block * block);
  const Value moved = c.choice("mode", {"DCR", "CRD"}) == "DCR"
                          ? b.transpose(b.unflatten(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
                          : b.transpose(b.unflatten(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return b.reshape(moved, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Results space_to_depth(Builder& b, const Call& c) {
  const Value x = c.ranked(0, 4);
  const i64 block = block_size(c);
  const Value blocks =
      b.unflatten(b.unflatten(x, 3, {x.dim(3) / block, block}), 2, {x.dim(2) / block, block});
  return b.flatten(b.transpose(blocks, {0, 3, 5, 1, 2, 4}), 1, 4);
}

const Family kReshaping("Reshaping",
                        {
                            {"DepthToSpace", depth_to_space, 1, "blocksize mode"},
                            {"Expand", expand, 2},
                            {"Flatten", flatten, 1, "axis"},
                            {"Identity", identity, 1},
                            {"Reshape", reshape, 2, "allowzero",
                             "An entry computed from dynamic sizes is a size, even when it is 0."},
                            {"SpaceToDepth", space_to_depth, 1, "blocksize"},
                            {"Squeeze", squeeze, 2, "axes",
                             "Static axes. Without any, which sizes are 1 is static."},
                            {"Tile", tile, 2},
                            {"Transpose", transpose, 1, "perm"},
                            {"Unsqueeze", unsqueeze, 2, "axes", "Static axes."},
                        });

}  // namespace
}  // namespace kiln::network
