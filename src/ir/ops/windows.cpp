// Ops that slide a filter: conv, its transpose and pooling.
#include "base/dispatch.h"
#include "ir/builder.h"
#include "ir/ops/infer.h"

namespace kiln {

Window Window::of(const Node& node) {
  return {node.attrs.integers("strides"), node.attrs.integers("dilations"), node.attrs.dims("before"),
          node.attrs.dims("after")};
}

Attrs Window::attrs(Attrs others) const {
  others.set({"strides", strides});
  others.set({"dilations", dilations});
  others.set({"before", before});
  others.set({"after", after});
  return others;
}

namespace ops {
namespace {

Shape spatial_part(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

Window checked_window(const Node& node, const Shape& taps) {
  for (const char* name : {"strides", "dilations", "before", "after"}) dims_attr(node, name, taps.size());
  Window window = Window::of(node);
  for (int axis = 0; axis < taps.size(); ++axis) {
    require(window.strides[axis] > 0 && window.dilations[axis] > 0 && taps[axis].bounds().high > 0,
            "strides, dilations and filter sizes must be positive");
  }
  return window;
}

Shape slid_shape(const Node& node, const Dim& channels, const Shape& taps) {
  const Value x = node.inputs[0];
  const Window window = checked_window(node, taps);
  Shape shape{x.dim(0), channels};
  for (int axis = 0; axis < taps.size(); ++axis) {
    require(window.before[axis].bounds().high >= 0 && window.after[axis].bounds().high >= 0,
            "padding is negative");
    shape.push_back(window.positions(axis, x.dim(axis + 2), taps[axis]));
    require(shape.back().bounds().high >= 0, "a filter of size {} does not fit an input of shape {}", taps,
            x.shape());
  }
  return shape;
}

i64 checked_groups(const Node& node) {
  require_operands(node, 2);
  const Value x = node.inputs[0];
  const Value w = node.inputs[1];
  require_multipliable(x, w);
  require(x.rank() >= 3 && x.rank() == w.rank(), "input {} and filter {} do not match", x.shape(), w.shape());
  const i64 groups = node.attrs.integer("groups");
  require(groups > 0 && proves_multiple(w.dim(0), groups), "filter {} cannot form {} groups", w.shape(),
          groups);
  const Dim channels = node.is(kConv) ? w.dim(1) * groups : w.dim(0);
  require(x.dim(1) == channels, "the input has {} channels, but the filter takes {}", x.dim(1), channels);
  return groups;
}

std::vector<Type> infer_conv(const Node& node) {
  checked_groups(node);
  const Value w = node.inputs[1];
  return {{node.attrs.dtype("dtype"), slid_shape(node, w.dim(0), spatial_part(w.shape()))}};
}

std::vector<Type> infer_conv_transpose(const Node& node) {
  const i64 groups = checked_groups(node);
  const Value x = node.inputs[0];
  const Value w = node.inputs[1];
  const Window window = checked_window(node, spatial_part(w.shape()));
  Shape shape{x.dim(0), w.dim(1) * groups};
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    const Dim full = (x.dim(axis + 2) - 1) * window.strides[axis] + window.reach(axis, w.dim(axis + 2));
    shape.push_back(full - window.before[axis] - window.after[axis]);
  }
  return {{node.attrs.dtype("dtype"), shape}};
}

std::vector<Type> infer_pool(const Node& node) {
  require_operands(node, 1);
  const Value x = node.inputs[0];
  const std::string& kind = node.attrs.text("kind");
  require(kind == "max" || (kind == "mean" && is_float(x.dtype())), "cannot pool {} by '{}'", x.dtype(),
          kind);
  require(x.rank() >= 3, "pooling needs a spatial axis, but the input is {}", x.shape());
  return {{x.dtype(), slid_shape(node, x.dim(1), dims_attr(node, "taps", x.rank() - 2))}};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

std::vector<Value> define_conv(Builder& b, const Node& node) {
  const Value x = node.inputs[0];
  const Value w = node.inputs[1];
  const Shape& shape = node.types[0].shape;
  const i64 groups = node.attrs.integer("groups");
  const Dim depth = product(std::span(w.shape()).subspan(1));
  const Value patches = b.patches(x, spatial_part(w.shape()), Window::of(node), b.scalar(0, x.dtype()));
  const Value columns = b.reshape(patches, {x.dim(0), groups, depth, product(spatial_part(shape))});
  const Value filters = b.reshape(w, {groups, w.dim(0) / groups, depth});
  return {b.reshape(b.matmul(filters, columns, node.types[0].dtype), shape)};
}

// Each phase of the output (its position modulo the stride) is an ordinary convolution with some of the taps.
// The phases are computed as extra output channels and then interleaved.
std::vector<Value> define_conv_transpose(Builder& b, const Node& node) {
  const Value x = node.inputs[0];
  const Window window = Window::of(node);
  const i64 groups = node.attrs.integer("groups");
  const int axes = x.rank() - 2;
  const Shape& shape = node.types[0].shape;
  const Value zero = b.scalar(0, node.inputs[1].dtype());

  Value w = b.unflatten(node.inputs[1], 0, {groups, x.dim(1) / groups});
  Window phase_window{Extents(axes, 1), Extents(axes, 1)};
  Shape taps;
  Shape starts{0, 0};
  for (int axis = 0; axis < axes; ++axis) {
    const int place = 3 + 2 * axis;
    const i64 stride = window.strides[axis];
    const Dim length = w.dim(place);
    taps.push_back(ceil_div(window.reach(axis, length), stride));
    w = b.pad_axis(b.unflatten(w, place, {length, 1}), place + 1, 0, window.dilations[axis] - 1, zero);
    w = b.slice_axis(b.flatten(w, place, place + 2), place, 0, window.reach(axis, length));
    w = b.pad_axis(w, place, 0, taps.back() * stride - w.dim(place), zero);
    w = b.flip(b.unflatten(w, place, {taps.back(), stride}), place);

    // Only the positions that the result keeps are computed.
    const Dim first = min(window.before[axis] / stride, taps.back() - 1);
    const Dim end = ceil_div(window.before[axis] + shape[axis + 2], stride);
    phase_window.before.push_back(taps.back() - 1 - first);
    phase_window.after.push_back(max(end - x.dim(axis + 2), 0));
    starts.push_back(window.before[axis] - first * stride);
  }

  // w is [group, in, out, (tap, phase)...]; the filter is [(group, phase..., out), in, tap...].
  Extents filter_order{0};
  for (int axis = 0; axis < axes; ++axis) filter_order.push_back(4 + 2 * axis);
  filter_order.insert(filter_order.end(), {2, 1});
  for (int axis = 0; axis < axes; ++axis) filter_order.push_back(3 + 2 * axis);
  const Value filter = b.flatten(b.transpose(w, filter_order), 0, axes + 2);
  const Value phases = b.emit(kConv, {x, filter}, phase_window.attrs(node.attrs)).result();

  // The phases are [n, group, phase..., out, space...]; the result is [n, (group, out), (space, phase)...].
  const Shape channels = joined(joined({groups}, to_shape(window.strides)), {shape[1] / groups});
  Extents order{0, 1, axes + 2};
  Shape interleaved{shape[0], shape[1]};
  for (int axis = 0; axis < axes; ++axis) {
    order.insert(order.end(), {axes + 3 + axis, 2 + axis});
    interleaved.push_back(phases.dim(axis + 2) * window.strides[axis]);
  }
  const Value full = b.reshape(b.transpose(b.unflatten(phases, 1, channels), order), interleaved);
  return {b.slice(full, starts, Shape(shape.size(), 1), shape)};
}

std::vector<Value> define_pool(Builder& b, const Node& node) {
  const Value x = node.inputs[0];
  const Shape& taps = node.attrs.dims("taps");
  const bool mean = node.attrs.text("kind") == "mean";
  const Value fill = b.constant(identity_of(mean ? ScalarOp::Add : ScalarOp::Max, x.dtype()));
  const Value patches = b.patches(x, taps, Window::of(node), fill);
  const Extents tap_axes = axis_range(2, x.rank());
  const Value pooled = mean ? b.mean(patches, tap_axes) : b.reduce(ScalarOp::Max, patches, tap_axes);
  return {b.reshape(pooled, node.types[0].shape)};
}

}  // namespace

const OpDef kConv{"conv", OpClass::Named, infer_conv, define_conv};
const OpDef kConvTranspose{"conv_transpose", OpClass::Named, infer_conv_transpose, define_conv_transpose};
const OpDef kPool{"pool", OpClass::Named, infer_pool, define_pool};
const OpRegistration kWindows{&kConv, &kConvTranspose, &kPool};

}  // namespace ops
}  // namespace kiln
