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

std::optional<Value> absorb_upsampling(Builder& b, const Node& conv, const Target& target) {
  if (!TiledConv::of(conv, target) || !multiplies_floats(conv, target) ||
      !conv.inputs[1].made_by(ops::kConstant))
    return std::nullopt;
  const Value y = passes::without_upsampling(b, conv);
  return y ? std::optional(y) : std::nullopt;
}

}  // namespace kiln::cuda
