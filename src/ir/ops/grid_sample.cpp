#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "ir/ops/infer.h"
#include "ir/ops/interpolation.h"

namespace kiln::ops {
namespace {

constexpr double kCubicA = -0.75;

std::vector<Type> infer_grid_sample(const Node& node) {
  require_operands(node, 2);
  const Value x = node.inputs[0];
  const Value grid = node.inputs[1];
  require(x.rank() >= 3 && grid.rank() >= 2 && is_float(grid.dtype()) && grid.dim(0) == x.dim(0) &&
              grid.dim(-1) == x.rank() - 2,
          "input {} and grid {} do not match", x.type(), grid.type());
  require_one_of(node, "mode", {"nearest", "linear", "cubic"});
  require_one_of(node, "padding", {"zeros", "border", "reflection"});
  require_one_of(node, "coordinates", {"edges", "centers", "pixels"});
  Shape shape{x.dim(0), x.dim(1)};
  shape.insert(shape.end(), grid.shape().begin() + 1, grid.shape().end() - 1);
  return {{x.dtype(), shape}};
}

Value in_pixels(Builder& b, Value point, const Dim& size, std::string_view coordinates) {
  if (coordinates == "pixels") return point;
  if (coordinates == "centers") return b.mul(b.mul(b.add(point, 1), 0.5), size - 1);
  return b.mul(b.sub(b.mul(b.add(point, 1), size), 1), 0.5);
}

/// Folds a position back and forth between the two ends of an axis.
Value reflected(Builder& b, Value position, const Dim& size, std::string_view coordinates) {
  const double margin = coordinates == "edges" ? 0.5 : 0;
  const Dim span = max(coordinates == "edges" ? size : size - 1, 1);
  const Value phase = b.rem(b.abs(b.add(position, margin)), span * 2);
  return b.sub(b.min(phase, b.sub(span * 2, phase)), margin);
}

std::vector<Tap> taps_at(Builder& b, const Attrs& attrs, Value point, const Dim& size) {
  const std::string& mode = attrs.text("mode");
  const std::string& padding = attrs.text("padding");
  const std::string& coordinates = attrs.text("coordinates");
  Value position = in_pixels(b, point, size, coordinates);
  const bool reflects_taps = padding == "reflection" && mode == "cubic";
  if (padding == "reflection" && !reflects_taps) position = reflected(b, position, size, coordinates);
  if (padding == "border" && mode != "cubic") position = b.clamp(position, 0, size - 1);

  std::vector<Tap> taps =
      mode == "nearest" ? std::vector<Tap>{{b.round(position)}} : taps_around(b, mode, position, kCubicA);
  for (Tap& tap : taps) {
    if (padding == "zeros") {
      const Value inside = b.bit_and(b.less_equal(0, tap.index), b.less(tap.index, size));
      tap.weight = tap.weight ? b.select(inside, tap.weight, 0) : b.cast(inside, position.dtype());
    }
    tap.index =
        clamped_index(b, reflects_taps ? reflected(b, tap.index, size, coordinates) : tap.index, size);
  }
  return taps;
}

std::vector<Value> define_grid_sample(Builder& b, const Node& node) {
  const Value x = node.inputs[0];
  const Type& type = node.types[0];
  const Value grid = node.inputs[1];
  const DType wide = x.dtype() == DType::F64 ? DType::F64 : compute_type(grid.dtype());
  std::vector<std::vector<Tap>> axes{{{b.iota(type.shape, 0)}}, {{b.iota(type.shape, 1)}}};
  for (int axis = 2; axis < x.rank(); ++axis) {
    Value point = b.unsqueeze(b.squeeze(b.slice_axis(grid, -1, x.rank() - 1 - axis, 1), -1), 1);
    if (node.attrs.flag("per_channel")) point = b.broadcast_to(point, type.shape);
    axes.push_back(taps_at(b, node.attrs, b.cast(point, wide), x.dim(axis)));
  }
  return {b.cast(weighted_sum(b, x, axes), type.dtype)};
}

}  // namespace

const OpDef kGridSample{"grid_sample", OpClass::Named, infer_grid_sample, define_grid_sample};
const OpRegistration kGridSampling{&kGridSample};

}  // namespace kiln::ops
