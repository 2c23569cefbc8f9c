#include <cmath>
#include <numbers>

#include "draft.h"
#include "ir/layer_ops.h"

namespace kiln::test {
namespace {

/// The interpreter makes every patch of a convolution, and every score of an attention.
constexpr i64 kMostScratchElements = 400'000;

double keeping_variance(const Dim& depth) { return std::sqrt(3.0 / static_cast<double>(depth.value() + 1)); }

/// What follows a product in a network: a bias, a batch norm, an activation, a residual.
Value with_epilogue(Draft& d, Value y, int channel_axis) {
  if (!d.one_in(4)) y = d.b.add(y, d.per_channel(y, channel_axis));
  if (d.one_in(4)) y = d.b.mul(y, d.per_channel(y, channel_axis));
  if (d.one_in(6)) y = d.b.sub(y, d.per_channel(y, channel_axis));
  if (d.one_in(2)) y = random_activation(d, y);
  return d.one_in(4) ? d.b.add(y, d.partner(y)) : y;
}

struct Filter {
  Shape taps;
  Window window;
};

/// It fits x at every size.
Filter random_filter(Draft& d, Value x) {
  const bool usual = !d.one_in(3);
  const i64 usual_taps = d.any_of({1, 2, 3, 3, 3, 5});
  const i64 usual_stride = d.any_of({1, 1, 2});
  Filter filter;
  Window& window = filter.window;
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    const i64 taps = usual ? usual_taps : d.between(1, 4);
    filter.taps.emplace_back(taps);
    window.strides.push_back(usual ? usual_stride : d.between(1, 3));
    window.dilations.push_back(usual ? 1 : d.between(1, 2));
    const i64 reach = window.reach(axis, taps).value();
    const i64 before = usual ? taps / 2 : d.between(0, reach - 1);
    const i64 after = usual ? taps / 2 : d.between(0, reach - 1);
    window.before.emplace_back(before);
    window.after.emplace_back(
        std::max(after, reach - before - std::max<i64>(x.dim(axis + 2).bounds().low, 0)));
  }
  return filter;
}

bool is_image(Draft& d, Value x) {
  if (x.rank() < 3 || x.rank() > 5 || !x.dim(1).is_static() || x.dim(1) == 0) return false;
  return x.dim(1).value() <= 300 && d.largest(x.size()) <= kMostScratchElements;
}

Value shuffle_pixels(Draft& d, Value x) {
  const Value split = d.b.unflatten(x, 1, {x.dim(1) / 4, 2, 2});
  return d.b.reshape(d.b.transpose(split, {0, 1, 4, 2, 5, 3}),
                     {x.dim(0), x.dim(1) / 4, x.dim(2) * 2, x.dim(3) * 2});
}

Value linear(Draft& d, Value x, const Dim& width) {
  const double scale = keeping_variance(x.dim(-1));
  if (d.one_in(2)) return d.b.matmul(x, d.weight({x.dim(-1), width}, x.dtype(), scale));
  return d.b.matmul(x, d.b.transpose(d.weight({width, x.dim(-1)}, x.dtype(), scale), {1, 0}));
}

Value swap_last_axes(Builder& b, Value x) {
  Extents perm = axis_range(0, x.rank());
  std::swap(perm[x.rank() - 1], perm[x.rank() - 2]);
  return b.transpose(x, perm);
}

Value masked(Draft& d, Value scores) {
  const double lowest = scores.dtype() == DType::F16 ? -6e4 : -3.4e38;
  const Value keys = d.b.iota(scores.shape(), 3);
  switch (d.between(0, 3)) {
    case 0: return d.b.select(d.b.less_equal(keys, d.b.iota(scores.shape(), 2)), scores, -HUGE_VAL);
    case 1: return d.b.add(scores, d.partner(scores));
    case 2: {
      if (!scores.dim(3).is_static() && !scores.dim(3).as_symbol()) return scores;
      const Value shown = d.input({1, 1, 1, scores.dim(3)}, DType::Bool);
      // The first key stays: a row that is masked throughout would be all rounding.
      const Value kept = d.b.bit_or(shown, d.b.equal(d.b.iota(shown.shape(), 3), 0));
      return d.b.add(scores, d.b.select(kept, d.b.scalar(0, scores.dtype()), lowest));
    }
    default: return scores;
  }
}

}  // namespace

Value random_activation(Draft& d, Value x) {
  Builder& b = d.b;
  switch (d.between(0, 9)) {
    case 0: return b.mul(x, b.sigmoid(x));
    case 1: return b.tanh(x);
    case 2: return b.mul(b.mul(x, b.add(b.erf(b.div(x, std::numbers::sqrt2)), 1)), 0.5);
    case 3: return b.select(b.less(x, 0), b.mul(x, 0.2), x);
    case 4: return x.rank() < 2 ? x : b.select(b.less(x, 0), b.mul(x, d.per_channel(x, 1)), x);
    case 5: return b.clamp(x, -0.5, 0.75);
    case 6: return b.exp(b.neg(b.pow(x, 2)));
    case 7: return b.log(b.sqrt(b.add(b.abs(x), 1)));
    default: return b.max(x, 0);
  }
}

Value random_conv(Draft& d, Value x) {
  if (!is_image(d, x)) return {};
  const i64 channels = x.dim(1).value();
  const i64 groups = d.one_in(5) ? channels : channels % 2 == 0 && d.one_in(6) ? 2 : 1;
  const i64 outputs = groups == channels && groups > 1 ? d.any_of({1, 1, 1, 2}) : d.channels(136 / groups);
  const bool transposed = d.one_in(6);
  auto [taps, window] = random_filter(d, x);
  if (d.largest(x.size() * product(taps)) > kMostScratchElements) return {};
  Shape shape = transposed ? Shape{channels, outputs} : Shape{outputs * groups, channels / groups};
  shape.insert(shape.end(), taps.begin(), taps.end());
  const Value w =
      d.one_in(12) && channels * product(taps).value() < 64
          ? d.b.mul(d.input(shape, x.dtype()), keeping_variance(channels / groups * product(taps)))
          : d.weight(shape, x.dtype(), keeping_variance(channels / groups * product(taps)));
  if (!transposed) return with_epilogue(d, d.b.conv(x, w, window, groups), 1);
  for (int axis = 0; axis < taps.size(); ++axis) {
    if (x.dim(axis + 2).bounds().low < 1) return {};
    window.after[axis] =
        min(window.after[axis] - d.between(0, 1), window.reach(axis, taps[axis]) - 1 - window.before[axis]);
  }
  return with_epilogue(d, d.b.conv_transpose(x, w, window, groups), 1);
}

Value random_resampling(Draft& d, Value x) {
  if (!is_image(d, x)) return {};
  if (x.rank() == 4 && proves_multiple(x.dim(1), 4) && d.one_in(3)) return shuffle_pixels(d, x);
  for (int axis = 2; axis < x.rank(); ++axis) {
    if (x.dim(axis).bounds().low < 1) return {};
  }
  if (d.one_in(3)) {
    Shape scales(x.rank(), 2);
    scales[0] = scales[1] = 1;
    Shape shape = x.shape();
    for (int axis = 2; axis < x.rank(); ++axis) shape[axis] *= 2;
    Attrs attrs{{"shape", shape}, {"numerators", scales}, {"denominators", Shape(x.rank(), 1)}};
    const bool nearest = d.one_in(2);
    attrs.set({"mode", std::string(nearest ? "nearest" : "linear")});
    attrs.set({"coordinates", std::string(nearest ? "asymmetric" : "half_pixel")});
    if (nearest) attrs.set({"rounding", std::string("floor")});
    return d.b.emit(ops::kResize, {x}, attrs).result();
  }
  const auto [taps, window] = random_filter(d, x);
  if (d.largest(x.size() * product(taps)) > kMostScratchElements) return {};
  // A dilated window can fall on padding alone, where the maximum is -infinity.
  return d.one_in(2) ? d.b.pool(x, "mean", taps, window) : d.b.max(d.b.pool(x, "max", taps, window), -2);
}

Value random_matmul(Draft& d, Value x) {
  if (x.rank() == 0 || d.largest(x.dim(-1)) > 1100) return {};
  if (x.dim(-1).is_static() && !d.one_in(4)) {
    const Value y = linear(d, x, d.channels(136));
    return with_epilogue(d, y, y.rank() - 1);
  }
  if (x.rank() < 2) return {};
  const Value other = d.b.broadcast_to(d.partner(x), x.shape());
  const bool over_rows = d.one_in(2);
  if (d.largest(x.size() * x.dim(over_rows ? -1 : -2)) > 10 * kMostScratchElements) return {};
  const Value y =
      over_rows ? d.b.matmul(swap_last_axes(d.b, x), other) : d.b.matmul(x, swap_last_axes(d.b, other));
  return d.b.mul(y, 1 / std::sqrt(static_cast<double>(d.largest(x.dim(over_rows ? -2 : -1)) + 1)));
}

Value random_norm(Draft& d, Value x) {
  if (x.rank() == 0) return {};
  Builder& b = d.b;
  const int axis = d.one_in(3) ? d.any_axis(x) : x.rank() - 1;
  if (d.one_in(4)) {
    if (d.one_in(2)) return b.softmax(x, axis);
    const Value powers = b.exp(b.sub(x, b.reduce(ScalarOp::Max, x, {axis})));
    return b.div(powers, b.sum(powers, {axis}));
  }
  constexpr double kEpsilon = 0.25;  // a small one would magnify the rounding of nearly equal elements
  const Extents axes = axis_range(axis, d.one_in(2) ? axis + 1 : x.rank());
  const bool center = !d.one_in(3);
  Value y = b.normalize(x, axes, kEpsilon, center);
  if (d.one_in(2)) {
    y = center ? b.sub(x, b.mean(x, axes)) : x;
    y = b.div(y, b.sqrt(b.add(b.mean(b.pow(y, 2), axes), kEpsilon)));
  }
  if (d.one_in(3)) return y;
  y = b.mul(y, d.per_channel(y, axis));
  return b.add(y, d.per_channel(y, axis));
}

Value random_attention(Draft& d, Value x) {
  if (x.rank() != 3 || !x.dim(2).is_static()) return {};
  Builder& b = d.b;
  const i64 key_heads = d.between(1, 2);
  const i64 heads = key_heads * d.any_of({1, 1, 2});
  const i64 width = d.any_of({5, 8, 32, 32, 64, 64, 80, 128});
  if (d.largest(x.dim(0) * x.dim(1) * max(x.dim(1), width)) * heads > kMostScratchElements / 4) return {};
  const auto project = [&](Value source, i64 count) {
    Value y = linear(d, source, count * width);
    if (!d.one_in(4)) y = b.add(y, d.per_channel(y, 2));
    y = b.unsqueeze(b.transpose(b.unflatten(y, 2, {count, width}), {0, 2, 1, 3}), 2);
    return b.flatten(b.broadcast_to(y, {x.dim(0), count, heads / count, source.dim(1), width}), 1, 3);
  };
  const Value q = project(d.one_in(4) ? b.slice_axis(x, 1, 0, min(x.dim(1), 1)) : x, heads);
  const Value keys = swap_last_axes(b, project(x, key_heads));
  const Value v = project(x, key_heads);
  const double scale = 1 / std::sqrt(static_cast<double>(width));
  const Value scores = d.one_in(2) ? b.mul(b.matmul(q, keys), scale) : b.matmul(b.mul(q, scale), keys);
  Value weights = b.softmax(masked(d, scores), 3);
  if (d.one_in(3)) weights = b.select(b.is_nan(weights), 0, weights);
  return b.flatten(b.transpose(b.matmul(weights, v), {0, 2, 1, 3}), 2, 4);
}

}  // namespace kiln::test
