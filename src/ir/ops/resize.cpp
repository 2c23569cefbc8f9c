#include <numeric>

#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "ir/ops/infer.h"
#include "ir/ops/interpolation.h"

namespace kiln::ops {
namespace {

/// Up to this many elements for each result, reading them at once beats a pass through memory for each axis.
constexpr std::size_t kMostJointTaps = 4;
/// The same where neighbouring results share their loads.
constexpr std::size_t kMostSharedTaps = 16;

std::vector<Type> infer_resize(const Node& node) {
  require_one_of(node, "mode", {"nearest", "linear", "cubic"});
  require_one_of(node, "coordinates",
                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
                  "align_corners", "asymmetric", "tf_crop_and_resize"});
  if (node.attrs.text("mode") == "nearest") {
    require_one_of(node, "rounding", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }
  require_operands(node, node.attrs.text("coordinates") == "tf_crop_and_resize" ? 2 : 1);
  const Value x = node.inputs[0];
  for (const char* name : {"numerators", "denominators"}) dims_attr(node, name, x.rank());
  return {{x.dtype(), dims_attr(node, "shape", x.rank())}};
}

/// Every `results` elements come from `sources` elements.
struct Ratio {
  i64 results, sources;
};

std::optional<Ratio> simple_ratio(const Node& node, int axis) {
  const Dim& numerator = node.attrs.dims("numerators")[axis];
  const Dim& denominator = node.attrs.dims("denominators")[axis];
  constexpr i64 kLongestPeriod = 16;
  const std::string& coordinates = node.attrs.text("coordinates");
  const bool periodic =
      coordinates == "half_pixel" || coordinates == "asymmetric" ||
      (coordinates == "pytorch_half_pixel" && proves_less_equal(2, node.types[0].shape[axis]));
  if (!periodic || !node.attrs.flag("by_phase") || node.attrs.flag("exclude_outside")) return std::nullopt;
  if (is_static({numerator, denominator})) {
    const i64 common = std::max<i64>(std::gcd(numerator.value(), denominator.value()), 1);
    const Ratio ratio{numerator.value() / common, denominator.value() / common};
    const bool simple = std::min(ratio.results, ratio.sources) > 0 &&
                        std::max(ratio.results, ratio.sources) <= kLongestPeriod;
    return simple ? std::optional(ratio) : std::nullopt;
  }
  for (i64 factor = 1; factor <= kLongestPeriod; ++factor) {
    if (numerator == denominator * factor) return Ratio{factor, 1};
    if (denominator == numerator * factor) return Ratio{1, factor};
  }
  return std::nullopt;
}

/// How one axis is resized. Its values have the rank of x, and size 1 along the other axes.
class ResizedAxis {
 public:
  ResizedAxis(Builder& b, const Node& node, int axis)
      : b_(b),
        node_(node),
        axis_(axis),
        source_(node.inputs[0].dim(axis)),
        size_(node.types[0].shape[axis]),
        numerator_(node.attrs.dims("numerators")[axis]),
        denominator_(node.attrs.dims("denominators")[axis]),
        mode_(node.attrs.text("mode")),
        cubic_a_(mode_ == "cubic" ? node.attrs.real("cubic_a") : 0) {}

  bool is_unchanged() const {
    return numerator_ == denominator_ && size_ == source_ && node_.inputs.size() == 1;
  }
  /// Antialiasing widens the filter only when shrinking.
  bool is_widened() const {
    return node_.attrs.flag("antialias") && mode_ != "nearest" &&
           !proves_less_equal(denominator_, numerator_);
  }

  bool shares_loads() const {
    const std::optional<Ratio> ratio = simple_ratio(node_, axis_);
    return ratio && ratio->results > ratio->sources;
  }

  Value is_outside() const {
    const Value position = positions();
    return b_.bit_or(b_.less(position, 0), b_.less(source_ - 1, position));
  }

  std::vector<Tap> taps() const {
    if (mode_ == "nearest") return {{clamped_index(b_, nearest(positions()), source_)}};
    if (const std::optional<Ratio> ratio = simple_ratio(node_, axis_)) return taps_by_phase(*ratio);
    std::vector<Tap> taps = unclamped_taps();
    for (Tap& tap : taps) tap = {clamped_index(b_, tap.index, source_), in_sum_type(tap.weight)};
    return taps;
  }

  std::vector<Tap> unclamped_taps() const {
    std::vector<Tap> taps = taps_around(b_, mode_, positions(), cubic_a_);
    if (node_.attrs.flag("exclude_outside")) {
      Value total = b_.scalar(0, DType::F32);
      for (Tap& tap : taps) total = b_.add(total, tap.weight = without_outside(tap));
      for (Tap& tap : taps) tap.weight = b_.div(tap.weight, total);
    }
    return taps;
  }

  /// The number of taps depends on the scale, so they lie along an axis of their own.
  Value filter_widely(Value x) const {
    const Dim radius =
        max(ceil_div(denominator_ * (mode_ == "cubic" ? 2 : 1), numerator_), mode_ == "cubic" ? 2 : 1);
    const Value position = b_.reshape(positions(), {size_, 1});
    const Value offset = b_.cast(b_.sub(b_.iota({1, radius * 2}, 1), radius - 1), DType::F32);
    Tap tap{b_.add(b_.floor(position), offset)};
    const Value distance = b_.mul(b_.abs(b_.sub(tap.index, position)), b_.min(scale(), 1));
    tap.weight = filter_weight(b_, mode_, distance, cubic_a_);
    if (node_.attrs.flag("exclude_outside")) tap.weight = without_outside(tap);
    Shape lined_up = tap.index.shape();
    lined_up.resize(x.rank() + 1 - axis_, 1);
    const Value weight = in_sum_type(b_.reshape(b_.div(tap.weight, b_.sum(tap.weight, {1})), lined_up));
    const Value seen = b_.cast(b_.take(x, clamped_index(b_, tap.index, source_), axis_), weight.dtype());
    return b_.squeeze(b_.sum(b_.mul(seen, weight), {axis_ + 1}), axis_ + 1);
  }

 private:
  /// The weights repeat, and the indices are arithmetic on the result's. So a kernel sees which of a thread's
  /// elements read the same source.
  std::vector<Tap> taps_by_phase(const Ratio& ratio) const {
    // Result i lies at (step * i + start) / unit - 1. The added 1 keeps the division from rounding up.
    const i64 unit = 2 * ratio.results;
    const i64 start = node_.attrs.text("coordinates") == "asymmetric" ? unit : ratio.results + ratio.sources;
    const auto in_units = [&](Value i) { return b_.add(b_.mul(i, 2 * ratio.sources), start); };
    const Value past = b_.div(b_.cast(b_.rem(in_units(b_.iota({ratio.results}, 0)), unit), DType::F32), unit);
    const Value next = b_.div(in_units(b_.iota(along_axis(), axis_)), unit);

    std::vector<Tap> taps = taps_around(b_, mode_, past, cubic_a_);
    i64 offset = -std::ssize(taps) / 2;
    for (Tap& tap : taps) {
      const Value periods =
          b_.broadcast_to(in_sum_type(tap.weight), {ceil_div(size_, ratio.results), ratio.results});
      tap = {clamped_index(b_, b_.add(next, offset++), source_),
             b_.reshape(b_.slice_axis(b_.flatten(periods, 0, 2), 0, 0, size_), along_axis())};
    }
    return taps;
  }

  Shape along_axis() const {
    Shape shape(node_.inputs[0].rank(), 1);
    shape[axis_] = size_;
    return shape;
  }
  Value real(const Dim& size) const { return b_.cast(b_.dim(size), DType::F32); }
  Value scale() const { return b_.div(real(numerator_), real(denominator_)); }
  Value in_sum_type(Value weight) const {
    return node_.types[0].dtype == DType::F64 ? b_.cast(weight, DType::F64) : weight;
  }
  Value without_outside(const Tap& tap) const {
    return b_.select(b_.bit_and(b_.less_equal(0, tap.index), b_.less(tap.index, source_)), tap.weight, 0);
  }

  /// Where each result lies in the source.
  Value positions() const {
    const Value i = b_.cast(b_.iota(along_axis(), axis_), DType::F32);
    const Value is_single = b_.less_equal(real(size_), 1);
    const Value unrounded_size = b_.div(real(source_ * numerator_), real(denominator_));
    const std::string& coordinates = node_.attrs.text("coordinates");
    if (coordinates == "asymmetric") return b_.div(i, scale());
    if (coordinates == "align_corners") {
      return b_.select(is_single, 0, b_.div(b_.mul(i, source_ - 1), b_.sub(unrounded_size, 1)));
    }
    if (coordinates == "tf_crop_and_resize") {
      const auto end = [&](int which) {
        const Value fraction = b_.slice(node_.inputs[1], {which, axis_}, {1, 1}, {1, 1});
        return b_.mul(b_.cast(b_.reshape(fraction, {}), DType::F32), source_ - 1);
      };
      const Value spread =
          b_.add(end(0), b_.div(b_.mul(i, b_.sub(end(1), end(0))), b_.sub(unrounded_size, 1)));
      return b_.select(is_single, b_.mul(b_.add(end(0), end(1)), 0.5), spread);
    }
    const Value center = b_.div(b_.add(i, 0.5), scale());
    if (coordinates == "tf_half_pixel_for_nn") return center;
    const Value position = b_.sub(center, 0.5);
    if (coordinates == "half_pixel_symmetric") {
      const Value cut = b_.sub(1, b_.div(real(size_), unrounded_size));
      return b_.add(position, b_.mul(b_.mul(cut, source_), 0.5));
    }
    const bool may_be_single = !proves_less_equal(2, size_);
    return coordinates == "pytorch_half_pixel" && may_be_single ? b_.select(is_single, 0, position)
                                                                : position;
  }

  Value nearest(Value position) const {
    const std::string& rounding = node_.attrs.text("rounding");
    if (rounding == "floor") return b_.floor(position);
    if (rounding == "ceil") return b_.ceil(position);
    return rounding == "round_prefer_floor" ? b_.ceil(b_.sub(position, 0.5))
                                            : b_.floor(b_.add(position, 0.5));
  }

  Builder& b_;
  const Node& node_;
  int axis_;
  Dim source_, size_, numerator_, denominator_;
  std::string mode_;
  double cubic_a_;
};

/// Resizes the axes that have taps, and leaves none of them with any.
Value apply_taps(Builder& b, Value x, std::vector<std::vector<Tap>>& axes) {
  if (std::ranges::all_of(axes, &std::vector<Tap>::empty)) return x;
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes[axis].empty()) shape[axis] = axes[axis][0].index.dim(axis);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes[axis].empty()) axes[axis] = {{b.iota(shape, axis)}};
  }
  x = weighted_sum(b, x, axes);
  axes.assign(axes.size(), {});
  return x;
}

std::vector<Value> define_resize(Builder& b, const Node& node) {
  Value x = node.inputs[0];
  const DType dtype = x.dtype();
  std::vector<std::vector<Tap>> pending(x.rank());
  std::size_t joint_taps = 1;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const ResizedAxis resized(b, node, axis);
    if (resized.is_unchanged()) continue;
    if (resized.is_widened()) {
      x = resized.filter_widely(x);
      continue;
    }
    std::vector<Tap> taps = resized.taps();
    joint_taps *= taps.size();
    if (joint_taps > (resized.shares_loads() ? kMostSharedTaps : kMostJointTaps)) {
      x = apply_taps(b, x, pending);
      joint_taps = taps.size();
    }
    pending[axis] = std::move(taps);
  }
  x = apply_taps(b, x, pending);
  x = b.cast(is_float(x.dtype()) && !is_float(dtype) ? b.round(x) : x, dtype);
  for (int axis = 0; node.inputs.size() == 2 && axis < x.rank(); ++axis) {
    x = b.select(ResizedAxis(b, node, axis).is_outside(), node.attrs.real("outside"), x);
  }
  return {x};
}

}  // namespace

std::vector<Tap> resize_taps(Builder& b, const Node& resize, int axis) {
  const ResizedAxis resized(b, resize, axis);
  return resized.is_unchanged() || resized.is_widened() ? std::vector<Tap>() : resized.taps();
}

std::vector<Tap> unclamped_resize_taps(Builder& b, const Node& resize, int axis) {
  return ResizedAxis(b, resize, axis).unclamped_taps();
}

bool resizes_by_phase(const Node& resize, int axis) { return simple_ratio(resize, axis).has_value(); }

const OpDef kResize{"resize", OpClass::Named, infer_resize, define_resize};
const OpRegistration kResizing{&kResize};

}  // namespace kiln::ops
