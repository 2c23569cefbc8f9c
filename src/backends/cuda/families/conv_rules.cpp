#include "backends/cuda/families/conv_rules.h"

#include <algorithm>

#include "backends/cuda/families/tiled_conv.h"
#include "backends/cuda/products/product.h"
#include "ir/builder.h"
#include "passes/upsampling.h"

namespace kiln::cuda {
namespace {

/// x[n, c, space...] as [n, (c, phase...), space / strides...].
Value phases_as_channels(Builder& b, Value x, const Extents& strides, const Shape& blocks) {
  const int axes = x.rank() - 2;
  Shape split{x.dim(0), x.dim(1)};
  Extents order{0, 1};
  for (int axis = 0; axis < axes; ++axis) {
    split.insert(split.end(), {blocks[axis], strides[axis]});
    order.push_back(3 + 2 * axis);
  }
  for (int axis = 0; axis < axes; ++axis) order.push_back(2 + 2 * axis);
  return b.flatten(b.transpose(b.reshape(x, split), order), 1, 2 + axes);
}

}  // namespace

std::optional<Value> strides_to_channels(Builder& b, const Node& conv, const Target& target) {
  constexpr i64 kFewChannels = 8;
  Value x = conv.inputs[0];
  Value w = conv.inputs[1];
  const Window window = Window::of(conv);
  const int axes = x.rank() - 2;
  const Extents ones(axes, 1);
  if (!runs_on_tensor_cores(conv, target) || !is_static(w.shape()) ||
      x.dim(1).bounds().high >= kFewChannels || conv.attrs.integer("groups") != 1 || window.strides == ones ||
      window.dilations != ones) {
    return std::nullopt;
  }
  Shape taps;
  Shape blocks;
  for (int axis = 0; axis < axes; ++axis) {
    const i64 stride = window.strides[axis];
    // Added taps are zero, and would turn an infinity that the filter does not reach into NaN. Only an input
    // that is skipped altogether is likely to hold one.
    if (w.dim(axis + 2).value() < stride) return std::nullopt;
    taps.push_back(ceil_div(w.dim(axis + 2), stride));
    blocks.push_back(conv.result().dim(axis + 2) + taps.back() - 1);
    w = b.pad_axis(w, axis + 2, 0, taps.back() * stride - w.dim(axis + 2), b.scalar(0, w.dtype()));
    const Dim most_added = window.after[axis] + taps.back() * stride - conv.inputs[1].dim(axis + 2);
    x = b.slice_axis(b.pad_axis(x, axis + 2, window.before[axis], most_added, b.scalar(0, x.dtype())),
                     axis + 2, 0, blocks.back() * stride);
  }
  const std::vector operands{phases_as_channels(b, x, window.strides, blocks),
                             phases_as_channels(b, w, window.strides, taps)};
  return b.emit(ops::kConv, operands, Window{ones, ones, Shape(axes), Shape(axes)}.attrs(conv.attrs))
      .result();
}

std::optional<Value> volume_as_pictures(Builder& b, const Node& conv, const Target& target) {
  // With more, a product over the taps has rows long enough to be as fast.
  constexpr i64 kMostChannels = 128;
  const Value x = conv.inputs[0];
  const Value w = conv.inputs[1];
  const Window window = Window::of(conv);
  if (x.rank() != 5 || !multiplies_floats(conv, target) || !is_static(w.shape()) || w.size() == 0 ||
      conv.attrs.integer("groups") != 1 || window.strides[1] != 1 || window.strides[2] != 1 ||
      w.dim(3) * w.dim(4) == 1 || w.dim(1).value() * w.dim(2).value() > kMostChannels) {
    return std::nullopt;
  }
  const Shape& shape = conv.types[0].shape;
  const Value padded = b.pad_axis(x, 2, window.before[0], window.after[0], b.scalar(0, x.dtype()));
  const Shape taps_by_place{shape[2], w.dim(2)};
  const Value depths = b.add(b.mul(b.iota(taps_by_place, 0), window.strides[0]),
                             b.mul(b.iota(taps_by_place, 1), window.dilations[0]));
  // [image, place, tap, channel, y, x]
  const Value slices = b.transpose(b.take(padded, depths, 2), {0, 2, 3, 1, 4, 5});
  const std::vector operands{b.flatten(b.flatten(slices, 2, 4), 0, 2),
                             b.flatten(b.transpose(w, {0, 2, 1, 3, 4}), 1, 3)};
  const auto in_plane = [](const auto& values) { return std::vector(values.begin() + 1, values.end()); };
  const Window plane{in_plane(window.strides), in_plane(window.dilations), in_plane(window.before),
                     in_plane(window.after)};
  const Value pictures = b.emit(ops::kConv, operands, plane.attrs(conv.attrs)).result();
  return b.transpose(b.unflatten(pictures, 0, {shape[0], shape[2]}), {0, 2, 1, 3, 4});
}

std::optional<Value> absorb_upsampling(Builder& b, const Node& conv, const Target& target) {
  if (!TiledConv::of(conv, target) || !multiplies_floats(conv, target) ||
      !conv.inputs[1].made_by(ops::kConstant))
    return std::nullopt;
  const Value y = passes::without_upsampling(b, conv);
  return y ? std::optional(y) : std::nullopt;
}

}  // namespace kiln::cuda
