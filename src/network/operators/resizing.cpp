#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "network/lowering/order.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// The scale and the resulting size of each axis.
struct Scaling {
  Shape numerators, denominators, shape;

  explicit Scaling(Value x) : numerators(x.rank(), 1), denominators(x.rank(), 1), shape(x.shape()) {}

  void set(i64 axis, const Fraction& scale, const Dim& size) {
    const bool whole = scale.denominator != 0 && proves_multiple(scale.numerator, scale.denominator);
    numerators[axis] = whole ? scale.numerator / scale.denominator : scale.numerator;
    denominators[axis] = whole ? 1 : scale.denominator;
    shape[axis] = size;
  }
};

/// The simplest fraction that rounds to `scale`, from its continued fraction: 7/10 for 0.7f.
Fraction simplest_fraction(float scale) {
  require(scale > 1e-9F && scale < 1e9F, "a scale of {} is out of range", scale);
  std::pair<i64, i64> older{0, 1};
  std::pair<i64, i64> newer{1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const i64 whole = static_cast<i64>(rest);
    older = std::exchange(newer, {whole * newer.first + older.first, whole * newer.second + older.second});
    const double value = static_cast<double>(newer.first) / static_cast<double>(newer.second);
    if (static_cast<float>(value) == scale) return {newer.first, newer.second};
  }
}

Scaling scale_by_numbers(Value x, const Extents& axes, const std::vector<double>& scales) {
  require(scales.size() == axes.size(), "scales {} do not fit {} axes", scales, axes.size());
  Scaling scaling(x);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim& size = x.dim(axes[i]);
    const auto scale = static_cast<float>(scales[i]);
    const Fraction fraction = simplest_fraction(scale);
    const bool in_floats = size.is_static() && !fraction.is_whole();  // as ONNX's shape inference does it
    scaling.set(axes[i], fraction,
                in_floats ? static_cast<i64>(static_cast<float>(size.value()) * scale)
                          : size * fraction.numerator / fraction.denominator);
  }
  return scaling;
}

Scaling scale_by_input(const Call& c, const Extents& axes, int input) {
  Contents& contents = c.frame().contents();
  if (!contents.is_constant(c[input]) && c[input].size() == axes.size()) {
    // Exports for old opsets give the wanted size over the present one.
    const std::vector<Element> scales = contents.elements(c[input]);
    if (std::ranges::all_of(scales, [](const Element& scale) { return scale.known.has_value(); })) {
      Scaling scaling(c[0]);
      for (std::size_t i = 0; i < axes.size(); ++i) {
        const Fraction& scale = *scales[i].known;
        scaling.set(axes[i], scale, c[0].dim(axes[i]) * scale.numerator / scale.denominator);
      }
      return scaling;
    }
  }
  return scale_by_numbers(c[0], axes, c.static_tensor(input, "scales").to_doubles());
}

Scaling scale_to_sizes(const Call& c, const Extents& axes) {
  const Value x = c[0];
  const Shape sizes = c.frame().sizes(c[3]);
  require(sizes.size() == axes.size(), "sizes {} do not fit {} axes", sizes, axes.size());
  const std::string policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Scaling scaling(x);
  if (policy == "stretch") {
    for (std::size_t i = 0; i < axes.size(); ++i) scaling.set(axes[i], {sizes[i], x.dim(axes[i])}, sizes[i]);
    return scaling;
  }
  Fraction common{sizes[0], x.dim(axes[0])};
  for (std::size_t i = 1; i < axes.size(); ++i) {
    const Dim excess = sizes[i] * common.denominator - common.numerator * x.dim(axes[i]);
    const Dim wins = is_less(policy == "not_larger" ? excess : -excess, 0);
    common = {choose(wins, sizes[i], common.numerator), choose(wins, x.dim(axes[i]), common.denominator)};
  }
  for (const i64 axis : axes) {
    scaling.set(axis, common,
                (x.dim(axis) * common.numerator * 2 + common.denominator) / (common.denominator * 2));
  }
  return scaling;
}

/// Whether nearest-neighbour resizing by a whole factor repeats each element that many times.
bool only_repeats(const Attrs& attrs, const Dim& factor) {
  const std::string& coordinates = attrs.text("coordinates");
  const std::string& rounding = attrs.text("rounding");
  if (coordinates == "tf_crop_and_resize") return false;
  if (factor == 1) return true;
  if (coordinates == "asymmetric")
    return rounding == "floor" || (factor == 2 && rounding == "round_prefer_floor");
  if (coordinates == "tf_half_pixel_for_nn") return rounding == "floor";
  return rounding.starts_with("round") && (coordinates != "align_corners" || factor == 2);
}

Value repeat_elements(Builder& b, Value x, const Scaling& scaling) {
  Shape spread;
  Shape repeated;
  for (int axis = 0; axis < x.rank(); ++axis) {
    spread.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
    if (scaling.numerators[axis] == 1) continue;
    spread.push_back(1);
    repeated.push_back(scaling.numerators[axis]);
  }
  return b.reshape(b.broadcast_to(b.reshape(x, spread), repeated), scaling.shape);
}

Value emit_resize(Builder& b, std::vector<Value> operands, const Scaling& scaling, Attrs attrs) {
  const Value x = operands[0];
  if (operands.size() == 1 && scaling.numerators == scaling.denominators)
    return b.assume_shape(x, scaling.shape);
  if (attrs.text("mode") == "nearest" && scaling.denominators == Shape(x.rank(), 1) &&
      std::ranges::all_of(scaling.numerators,
                          [&](const Dim& factor) { return only_repeats(attrs, factor); })) {
    return repeat_elements(b, x, scaling);
  }
  attrs.set({"shape", scaling.shape});
  attrs.set({"numerators", scaling.numerators});
  attrs.set({"denominators", scaling.denominators});
  return b.emit(ops::kResize, std::move(operands), std::move(attrs)).result();
}

/// Before opset 11, nearest neighbours round down when growing and up when shrinking.
Results upsample(Builder& b, const Call& c) {
  const Value x = c[0];
  const Extents axes = axis_range(0, x.rank());
  const Scaling scaling =
      c.has(1) ? scale_by_input(c, axes, 1) : scale_by_numbers(x, axes, c.reals("scales"));
  const Attrs attrs{{"coordinates", std::string("asymmetric")}};
  if (c.choice("mode", {"nearest", "linear", "bilinear"}) != "nearest") {
    return emit_resize(b, {x}, scaling, attrs.with({"mode", std::string("linear")}));
  }
  Scaling shrinking(x);
  Scaling growing = scaling;
  for (const i64 axis : axes) {
    if (!proves_less_equal(scaling.numerators[axis] + 1, scaling.denominators[axis])) continue;
    shrinking.set(axis, {scaling.numerators[axis], scaling.denominators[axis]}, scaling.shape[axis]);
    growing.set(axis, {1}, scaling.shape[axis]);
  }
  const Attrs nearest = attrs.with({"mode", std::string("nearest")});
  const Value shrunk = emit_resize(b, {x}, shrinking, nearest.with({"rounding", std::string("ceil")}));
  return emit_resize(b, {shrunk}, growing, nearest.with({"rounding", std::string("floor")}));
}

/// The region as [2, rank], whole along the axes that the layer does not list.
Value region_of(Builder& b, const Call& c, const Extents& axes) {
  const Value given = b.reshape(b.cast(c[1], DType::F32), {2, axes.size()});
  std::vector<Value> columns(c[0].rank(), b.constant(Tensor::of(DType::F32, {2, 1}, {0, 1})));
  for (std::size_t i = 0; i < axes.size(); ++i) columns[axes[i]] = b.slice_axis(given, 1, i, 1);
  return b.concat(columns, 1);
}

/// Corners can be aligned with those of the result, or of its size before that was rounded. The schemas and
/// other runtimes say the first, but ONNX's tests of opset 19 store the second.
void align_corners(const Call& c, Scaling& scaling) {
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    const Dim size = scaling.shape[axis];
    if (size * scaling.denominators[axis] == c[0].dim(axis) * scaling.numerators[axis]) continue;
    if (c.opset() >= 19) {
      log(LogLevel::Warning,
          "node '{}': where its scale gives no whole size, Resize aligns corners as ONNX's tests do, and not "
          "as "
          "PyTorch or ONNX Runtime; for their results give it sizes, or export to opset 18",
          label_of(c.layer()));
      return;
    }
    scaling.set(axis, {size, c[0].dim(axis)}, size);
  }
}

Results resize(Builder& b, const Call& c) {
  if (c.opset() < 11) return upsample(b, c);
  const Value x = c[0];
  const Extents axes =
      c.integers("axes").empty() ? axis_range(0, x.rank()) : resolve_axes(c.integers("axes"), x.rank());
  Scaling scaling = c.has(3) && c[3].size() != 0 ? scale_to_sizes(c, axes) : scale_by_input(c, axes, 2);

  const std::string mode = c.text("mode", "nearest");
  Attrs attrs{{"mode", mode}, {"coordinates", c.text("coordinate_transformation_mode", "half_pixel")}};
  if (mode == "nearest") attrs.set({"rounding", c.text("nearest_mode", "round_prefer_floor")});
  if (mode == "cubic") attrs.set({"cubic_a", c.real("cubic_coeff_a", -0.75)});
  for (const char* name : {"antialias", "exclude_outside"}) {
    if (c.flag(name)) attrs.set({name, true});
  }
  const std::string coordinates = attrs.text("coordinates");
  if (coordinates == "align_corners" || coordinates == "tf_crop_and_resize") align_corners(c, scaling);
  if (coordinates != "tf_crop_and_resize") return emit_resize(b, {x}, scaling, attrs);
  return emit_resize(b, {x, region_of(b, c, axes)}, scaling,
                     attrs.with({"outside", c.real("extrapolation_value", 0)}));
}

const Family kResizing(
    "Resizing and sampling",
    {
        {"Resize", resize, 4,
         "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
         "keep_aspect_ratio_policy mode nearest_mode",
         "Static scales, or ratios of sizes. From opset 19, `align_corners` uses the size before rounding, "
         "as "
         "ONNX's tests do, and warns where that can differ from other runtimes."},
        {"Upsample", upsample, 2, "mode scales", "Static scales, or ratios of sizes."},
    });

}  // namespace
}  // namespace kiln::network
