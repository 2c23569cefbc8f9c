#include "base/log.h"
#include "network/lowering/order.h"
#include "network/operators/quantization.h"
#include "network/operators/windows.h"

namespace kiln::network {
namespace {

struct Pooling {
  Shape taps;
  Window declared;
  Window window;  ///< with the further padding that ceil_mode stands for
};

Pooling pooling_of(const Call& c, Value x) {
  const Shape space = spatial_shape(x);
  const Shape taps = to_shape(c.integers("kernel_shape"));
  const Window declared = window_of(c, space, taps);
  Window window = declared;
  for (int axis = 0;
       c.flag("ceil_mode") && !c.text("auto_pad", "").starts_with("SAME") && axis < space.size(); ++axis) {
    // Enough for a last partial window, but not for one that starts in the padding.
    const Dim reach = window.reach(axis, taps[axis]);
    window.after[axis] = min(declared.after[axis] + window.strides[axis] - 1, reach - 1);
    const Dim count = window.positions(axis, space[axis], taps[axis]);
    if (count == declared.positions(axis, space[axis], taps[axis])) window.after[axis] = declared.after[axis];
  }
  return {taps, declared, window};
}

/// How many of each window's taps along an axis lie in first..end-1, shaped to broadcast against the result.
Value taps_within(Builder& b, const Pooling& pooling, Value result, int axis, const Dim& first,
                  const Dim& end) {
  const Window& window = pooling.window;
  const Value place = along_axis(b, b.iota({result.dim(axis + 2)}, 0), axis + 2, result.rank());
  const Value start = b.sub(b.mul(place, window.strides[axis]), window.before[axis]);
  const auto taps_before = [&](const Dim& position) {
    const Value distance = b.clamp(b.sub(position, start), 0, window.reach(axis, pooling.taps[axis]));
    const i64 dilation = window.dilations[axis];
    return dilation == 1 ? distance : b.div(b.add(distance, dilation - 1), dilation);
  };
  return b.sub(taps_before(end), taps_before(first));
}

Value average_of(Builder& b, const Call& c, Value x) {
  const Pooling pooling = pooling_of(c, x);
  const Value mean = b.pool(x, "mean", pooling.taps, pooling.window);
  const bool counts_padding = c.flag("count_include_pad");
  Value correction;
  for (int axis = 0; axis < pooling.taps.size(); ++axis) {
    const Dim before = counts_padding ? pooling.declared.before[axis] : 0;
    const Dim after = counts_padding ? pooling.declared.after[axis] : 0;
    if (before == pooling.window.before[axis] && after == pooling.window.after[axis]) continue;
    const Value count = taps_within(b, pooling, mean, axis, -before, x.dim(axis + 2) + after);
    const Value factor = b.div(pooling.taps[axis], b.cast(b.max(count, 1), compute_type(x.dtype())));
    correction = times_optional(b, factor, correction);
  }
  return times_optional(b, mean, correction);
}

Results average_pool(Builder& b, const Call& c) { return average_of(b, c, c[0]); }

Results coded_average_pool(Builder& b, const Call& c) {
  const int channels = c.flag("channels_last") ? -1 : 1;
  const Value mean = average_of(b, c, move_axis(b, real_input(b, c, 0), channels, 1));
  return coded_result(b, c, move_axis(b, mean, 1, channels), 3);
}

/// The place in the flattened input of the first largest element of each window.
Value positions_of_maxima(Builder& b, const Call& c, const Pooling& pooling, Value maxima) {
  const Value x = c[0];
  Shape strides = dense_strides(x.shape());
  for (int axis = 2; c.flag("storage_order") && axis < x.rank(); ++axis)
    strides[axis] = product(part_of(x.shape(), 2, axis));
  Value places = b.full(x.shape(), 0, DType::I64);
  for (int axis = 0; axis < x.rank(); ++axis)
    places = b.add(places, b.mul(b.iota(x.shape(), axis), strides[axis]));

  const auto windows_of = [&](Value source, double fill) {
    return b.flatten(b.patches(source, pooling.taps, pooling.window, b.scalar(fill, source.dtype())), 2,
                     x.rank());
  };
  const Value seen_places = windows_of(places, -1);
  const Value is_largest =
      b.bit_and(b.less_equal(0, seen_places), b.equal(windows_of(x, 0), b.unsqueeze(maxima, 2)));
  const Value tap = position_of_best(b, ScalarOp::Max, b.cast(is_largest, DType::I32), 2);
  return b.squeeze(b.take_along(seen_places, tap, 2), 2);
}

Results max_pool(Builder& b, const Call& c) {
  const Pooling pooling = pooling_of(c, c[0]);
  const Value maxima = b.pool(c[0], "max", pooling.taps, pooling.window);
  if (!c.wants(1)) return maxima;
  return {maxima, positions_of_maxima(b, c, pooling, maxima)};
}

Results max_unpool(Builder& b, const Call& c) {
  const Value x = c[0];
  const Shape taps = to_shape(c.integers("kernel_shape"));
  const Window window = window_of(c, spatial_shape(x), taps);
  Shape shape = x.shape();
  for (int axis = 0; axis < taps.size(); ++axis) {
    shape[axis + 2] =
        (x.dim(axis + 2) - 1) * window.strides[axis] + taps[axis] - window.before[axis] - window.after[axis];
  }
  const Shape wanted = c.has(2) ? c.frame().sizes(c[2]) : shape;
  require(wanted.size() == x.rank(), "output_shape {} does not fit shape {}", wanted, x.shape());
  // MaxPool's indices count in `output_shape`, but those in ONNX's tests of opset 22 do not.
  if (c.opset() < 22) shape = wanted;
  if (shape != wanted) {
    log(LogLevel::Warning,
        "node '{}': MaxUnpool pads its result to output_shape as ONNX's tests do, where ONNX Runtime counts "
        "the "
        "indices in that shape; for its results export to opset 21",
        label_of(c.layer()));
  }
  const Value flat = b.scatter(b.full({product(shape)}, 0, x.dtype()), x, {b.assume_shape(c[1], x.shape())});
  Shape growth;
  for (int axis = 0; axis < x.rank(); ++axis) growth.push_back(wanted[axis] - shape[axis]);
  return b.pad(b.reshape(flat, shape), Shape(x.rank(), 0), growth, b.scalar(0, x.dtype()));
}

Value powers_of(Builder& b, const Call& c) { return b.pow(b.abs(widened(b, c[0])), c.integer("p", 2)); }

Value root_of(Builder& b, const Call& c, Value total) {
  return b.cast(b.pow(total, 1 / static_cast<double>(c.integer("p", 2))), c[0].dtype());
}

Results lp_pool(Builder& b, const Call& c) {
  const Pooling pooling = pooling_of(c, c[0]);
  return root_of(b, c,
                 b.mul(b.pool(powers_of(b, c), "mean", pooling.taps, pooling.window), product(pooling.taps)));
}

Extents spatial_axes(Value x) { return axis_range(2, x.rank()); }

Results global_average_pool(Builder& b, const Call& c) { return b.mean(c[0], spatial_axes(c[0])); }
Results global_max_pool(Builder& b, const Call& c) {
  return b.reduce(ScalarOp::Max, c[0], spatial_axes(c[0]));
}
Results global_lp_pool(Builder& b, const Call& c) {
  return root_of(b, c, b.sum(powers_of(b, c), spatial_axes(c[0])));
}

const Family kPooling(
    "Pooling",
    {
        {"AveragePool", average_pool, 1,
         "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
        {"GlobalAveragePool", global_average_pool, 1},
        {"GlobalLpPool", global_lp_pool, 1, "p"},
        {"GlobalMaxPool", global_max_pool, 1},
        {"LpPool", lp_pool, 1, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
        {"MaxPool", max_pool, 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
        {"MaxUnpool", max_unpool, 3, "kernel_shape pads strides",
         "From opset 22, indices count in the shape that the attributes give, and `output_shape` pads the "
         "result with a warning, as in ONNX's tests."},
        {"com.microsoft.QLinearAveragePool", coded_average_pool, 5,
         "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    });

}  // namespace
}  // namespace kiln::network
