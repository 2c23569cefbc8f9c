#include "network/operators/windows.h"

namespace kiln::network {
namespace {

std::string auto_pad_of(const Call& c) {
  return c.text("auto_pad", "").empty()
             ? "NOTSET"
             : c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Window explicit_window(const Call& c, int axes) {
  const Shape pads =
      auto_pad_of(c) == "NOTSET" ? to_shape(c.integers("pads", 2 * axes, 0)) : Shape(2 * axes, 0);
  Window window{c.integers("strides", axes, 1), c.integers("dilations", axes, 1), part_of(pads, 0, axes),
                part_of(pads, axes, 2 * axes)};
  for (const i64 stride : window.strides) require(stride > 0, "strides {} must be positive", window.strides);
  return window;
}

Value with_bias(Builder& b, Value y, Value bias) {
  return plus_optional(b, y, along_axis(b, bias, 1, y.rank()));
}

Results conv(Builder& b, const Call& c) { return with_bias(b, convolve(b, c, c[0], c[1]), c.optional(2)); }

Results fused_conv(Builder& b, const Call& c) {
  const Value y = plus_optional(b, with_bias(b, convolve(b, c, c[0], c[1]), c.optional(2)), c.optional(3));
  const std::vector<double> given = c.reals("activation_params");
  const auto parameter = [&](int i) { return i < given.size() ? std::optional(given[i]) : std::nullopt; };
  if (!c.has("activation")) return y;
  if (c.text("activation") == "Clip")
    return b.clamp(y, parameter(0).value_or(-kInfinity), parameter(1).value_or(kInfinity));
  return activate(b, c.text("activation"), y, parameter(0), parameter(1));
}

Results conv_transpose(Builder& b, const Call& c) {
  const Value x = c[0];
  const Value w = c.ranked(1, x.rank());
  const int axes = static_cast<int>(spatial_shape(x).size());
  const std::string auto_pad = auto_pad_of(c);
  const Extents extra = c.integers("output_padding", axes, 0);
  const Extents wanted = c.integers("output_shape");
  require(wanted.empty() || wanted.size() >= axes, "output_shape {} has too few sizes", wanted);
  Window window = explicit_window(c, axes);
  for (int axis = 0; axis < axes; ++axis) {
    if (!wanted.empty() || auto_pad.starts_with("SAME")) {
      const Dim full =
          (x.dim(axis + 2) - 1) * window.strides[axis] + window.reach(axis, w.dim(axis + 2)) + extra[axis];
      const Dim excess = full - (wanted.empty() ? x.dim(axis + 2) * window.strides[axis]
                                                : wanted[wanted.size() - axes + axis]);
      const Dim cut = max(excess, 0);
      window.before[axis] = auto_pad == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
      window.after[axis] = excess - window.before[axis];
    }
    window.after[axis] = window.after[axis] - extra[axis];
  }
  return with_bias(b, b.conv_transpose(x, w, window, c.integer("group", 1)), c.optional(2));
}

Results causal_conv(Builder& b, const Call& c) {
  const Value x = c.ranked(0, 3);
  const Dim kept = c.ranked(1, 3).dim(2) - 1;
  const Value padded = c.has(3) ? b.concat({c[3], x}, 2) : b.pad_axis(x, 2, kept, 0, b.scalar(0, x.dtype()));
  const i64 channels = c.frame().static_size(c[1].dim(0), "the number of channels");
  Value y = with_bias(b, b.conv(padded, c[1], {{1}, {1}, {0}, {0}}, channels), c.optional(2));
  if (c.choice("activation", {"none", "silu", "swish"}) != "none") y = b.mul(y, b.sigmoid(y));
  return {y, b.slice_axis(padded, 2, padded.dim(2) - kept, kept)};
}

/// Samples x at each tap's shifted place, which leaves a pointwise convolution.
Results deformable_conv(Builder& b, const Call& c) {
  const Value x = c[0];
  const Value w = c.ranked(1, x.rank());
  const Shape taps = spatial_shape(w);
  const int axes = static_cast<int>(taps.size());
  const Shape places = spatial_shape(c.ranked(2, x.rank()));
  const Window window = window_of(c, spatial_shape(x), taps);
  const i64 offset_groups = c.integer("offset_group", 1);
  const Dim images = x.dim(0) * offset_groups;

  const Shape shape = joined(joined({images}, taps), places);
  const Value offsets = b.reshape(widened(b, c[2]), joined(joined(joined({images}, taps), {axes}), places));
  std::vector<Value> points;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const Value tap = b.sub(b.mul(b.iota(shape, 1 + axis), window.dilations[axis]), window.before[axis]);
    const Value regular = b.add(b.mul(b.iota(shape, 1 + axes + axis), window.strides[axis]), tap);
    points.push_back(
        b.unsqueeze(b.add(b.cast(regular, offsets.dtype()), pick(b, offsets, 1 + axes, axis)), -1));
  }
  const Value grouped = b.reshape(x, joined({images, x.dim(1) / offset_groups}, spatial_shape(x)));
  const Attrs attrs{{"mode", std::string("linear")},
                    {"padding", std::string("zeros")},
                    {"coordinates", std::string("pixels")}};
  Value seen = b.emit(ops::kGridSample, {grouped, b.concat(points, -1)}, attrs).result();
  if (c.has(4)) seen = b.mul(seen, b.unsqueeze(b.reshape(c[4], shape), 1));

  const Value columns = b.reshape(seen, joined({x.dim(0), x.dim(1) * product(taps)}, places));
  const Value filter = b.reshape(w, joined({w.dim(0), w.dim(1) * product(taps)}, Shape(axes, 1)));
  const Window pointwise{Extents(axes, 1), Extents(axes, 1), Shape(axes, 0), Shape(axes, 0)};
  return with_bias(b, b.conv(columns, filter, pointwise, c.integer("group", 1)), c.optional(3));
}

/// Each pixel gathers from the blocks that cover it, which sums in a fixed order without a scatter.
Results columns_to_image(Builder& b, const Call& c) {
  const Value x = c.ranked(0, 3);
  const Shape taps = to_shape(c.static_tensor(2, "block_shape").to_integers());
  const Shape image = c.frame().sizes(c[1]);
  const int axes = static_cast<int>(image.size());
  require(taps.size() == axes, "block {} does not fit image {}", taps, image);
  const Window window = window_of(c, image, taps);
  const Shape front{x.dim(0), x.dim(1) / product(taps)};
  const Shape shape = joined(joined(front, taps), image);

  Shape places;
  std::vector<Value> indices;
  for (int axis = 0; axis < 2 + axes; ++axis) indices.push_back(b.iota(shape, axis));
  Value covered = b.scalar(1, DType::Bool);
  for (int axis = 0; axis < axes; ++axis) {
    places.push_back(window.positions(axis, image[axis], taps[axis]));
    const Value pixel = b.add(b.iota(shape, 2 + axes + axis), window.before[axis]);
    const Value start = b.sub(pixel, b.mul(indices[2 + axis], window.dilations[axis]));
    indices.push_back(b.clamp(b.div(start, window.strides[axis]), 0, places.back() - 1));
    covered = b.bit_and(covered, b.equal(b.mul(indices.back(), window.strides[axis]), start));
  }
  const Value seen = b.gather(b.reshape(x, joined(joined(front, taps), places)), indices);
  return b.reshape(b.sum(b.select(covered, seen, 0), axis_range(2, 2 + axes)), joined(front, image));
}

const Family kConvolutions(
    "Convolutions",
    {
        {"CausalConvWithState", causal_conv, 4, "activation"},
        {"Col2Im", columns_to_image, 3, "dilations pads strides", "Static block shape."},
        {"Conv", conv, 3, "auto_pad dilations group kernel_shape pads strides"},
        {"ConvTranspose", conv_transpose, 3,
         "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
        {"DeformConv", deformable_conv, 5, "dilations group kernel_shape offset_group pads strides"},
        {"com.microsoft.FusedConv", fused_conv, 4,
         "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    });

}  // namespace

Shape spatial_shape(Value x) {
  require(x.rank() >= 3, "expected a batch, channels and a spatial axis, not shape {}", x.shape());
  return part_of(x.shape(), 2, x.rank());
}

Window window_of(const Call& call, const Shape& space, const Shape& taps) {
  require(taps.size() == space.size(), "a filter of size {} does not fit a space of {}", taps, space);
  Window window = explicit_window(call, static_cast<int>(space.size()));
  const std::string auto_pad = auto_pad_of(call);
  for (int axis = 0; auto_pad.starts_with("SAME") && axis < space.size(); ++axis) {
    const Dim slack = window.reach(axis, taps[axis]) - 1;
    const Dim total = max(slack - (space[axis] - 1) % window.strides[axis], 0);
    window.before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    // Padding that no window reaches changes nothing, and with all of it the result's size has a simple form.
    window.after[axis] = (space[axis].is_static() ? total : slack) - window.before[axis];
  }
  return window;
}

Value convolve(Builder& b, const Call& call, Value x, Value w) {
  return b.conv(x, w, window_of(call, spatial_shape(x), spatial_shape(w)), call.integer("group", 1));
}

}  // namespace kiln::network
