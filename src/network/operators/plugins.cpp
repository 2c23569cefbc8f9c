// Layers that call a registered plugin, and TensorRT's two plugins for detection, which need no code of their
// own.
#include "network/operators/plugins.h"

#include <algorithm>

#include "ir/plugin_op.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// EfficientNMS_TRT considers only the best scores of a picture.
constexpr i64 kMostCandidates = 5000;
/// The attribute that lists a layer's inputs whose values decide the shapes of its outputs.
constexpr std::string_view kShapeInputs = "tensorrt_plugin_shape_input_indices";

std::vector<Value> best(Builder& b, Value scores, const Dim& most) {
  const int axis = scores.rank() - 1;
  return b.emit(ops::kTopK, {scores}, {{"axis", axis}, {"k", min(most, scores.dim(axis))}, {"largest", true}})
      .results();
}

/// Boxes [b, n, 4] or [b, n, 1 or c, 4] as [b, n, c, 4].
Value boxes_by_class(Builder& b, Value boxes, Value scores) {
  require(boxes.rank() == 3 || boxes.rank() == 4, "the boxes have shape {}", boxes.shape());
  if (boxes.rank() == 3) boxes = b.unsqueeze(boxes, 2);
  return b.broadcast_to(b.cast(boxes, DType::F32), joined(scores.shape(), {4}));
}

/// The rows `chosen` [b, k] of boxes [b, n, 4].
Value take_boxes(Builder& b, Value boxes, Value chosen) {
  return b.take_along(boxes, b.broadcast_to(b.unsqueeze(chosen, 2), joined(chosen.shape(), {4})), 1);
}

std::vector<Value> halves(Builder& b, Value boxes) { return split(b, boxes, boxes.rank() - 1, {2, 2}); }

/// Which of the eligible scores [b, c, n] survive. Boxes [b, n, 4] have their corners in order.
Value survivors(Builder& b, Value boxes, Value scores, Value eligible, i64 most, double overlap) {
  const std::vector<Value> operands{boxes, scores, eligible, b.dim(most), b.scalar(overlap, DType::F32)};
  return b.less_equal(0, b.emit(ops::kNms, operands).result());
}

struct Candidates {
  Value boxes;  ///< [b, n, 4]; the others are [b, n]
  Value scores, classes, kept;
};

/// The count, boxes, scores and classes of the `most` best that are kept, padded to that number.
Results detections(Builder& b, const Candidates& candidates, i64 most, DType dtype, DType class_type,
                   i64 no_class) {
  require(most > 0, "the number of detections must be positive, not {}", most);
  const Value chosen = best(b, b.select(candidates.kept, candidates.scores, -kInfinity), most)[1];
  const Value real = b.take_along(candidates.kept, chosen, 1);
  const auto padded = [&](Value x, Value is_real, DType type, i64 fill) {
    return b.pad_axis(b.select(is_real, b.cast(x, type), fill), 1, 0, most - chosen.dim(1),
                      b.scalar(static_cast<double>(fill), type));
  };
  return {b.sum(b.cast(real, DType::I32), {1}),
          padded(take_boxes(b, candidates.boxes, chosen), b.unsqueeze(real, 2), dtype, 0),
          padded(b.take_along(candidates.scores, chosen, 1), real, dtype, 0),
          padded(b.take_along(candidates.classes, chosen, 1), real, class_type, no_class)};
}

/// Boxes as ordered corners. With anchors, they are given as offsets from those.
Value decoded(Builder& b, Value boxes, Value anchors, bool centered) {
  std::vector<Value> parts = halves(b, boxes);
  const auto order = [&](std::vector<Value>& corners) {
    corners = {b.min(corners[0], corners[1]), b.max(corners[0], corners[1])};
  };
  if (!centered) order(parts);
  if (anchors) {
    std::vector<Value> anchor = halves(b, b.unsqueeze(b.cast(anchors, DType::F32), 2));
    if (!centered) order(anchor);
    parts = centered
                ? std::vector{b.add(b.mul(parts[0], anchor[1]), anchor[0]), b.mul(b.exp(parts[1]), anchor[1])}
                : std::vector{b.add(parts[0], anchor[0]), b.add(parts[1], anchor[1])};
  }
  if (centered) parts = {b.sub(parts[0], b.mul(parts[1], 0.5)), b.add(parts[0], b.mul(parts[1], 0.5))};
  return b.concat(parts, 3);
}

Results efficient_nms(Builder& b, const Call& c) {
  Value scores = b.cast(c.ranked(1, 3), DType::F32);
  if (c.flag("score_activation")) scores = b.div(1, b.add(1, b.exp(b.neg(scores))));
  const Dim classes = scores.dim(2);
  const Value anchors = c.has(2) ? c.ranked(2, 3) : Value();
  const Value all_boxes = decoded(b, boxes_by_class(b, c[0], scores), anchors, c.flag("box_coding"));
  const Value passes =
      b.bit_and(b.less_equal(c.real("score_threshold"), scores),
                b.bit_not(b.equal(b.iota(scores.shape(), 2), c.integer("background_class", -1))));
  const std::vector<Value> top =
      best(b, b.flatten(b.select(passes, scores, -kInfinity), 1, 3), kMostCandidates);
  Candidates candidates{take_boxes(b, b.flatten(all_boxes, 1, 3), top[1]), top[0], b.rem(top[1], classes)};

  const Shape by_class{scores.dim(0), c.flag("class_agnostic") ? 1 : classes, top[0].dim(1)};
  const Value spread = b.broadcast_to(b.unsqueeze(top[0], 1), by_class);
  Value eligible = b.less(-kInfinity, spread);
  if (!c.flag("class_agnostic"))
    eligible = b.bit_and(eligible, b.equal(b.unsqueeze(candidates.classes, 1), b.iota(by_class, 1)));
  const i64 most = c.integer("max_output_boxes");
  const Value kept = survivors(b, candidates.boxes, spread, eligible, most, c.real("iou_threshold"));
  candidates.kept = b.squeeze(b.reduce(ScalarOp::Max, kept, {1}), 1);
  return detections(b, candidates, most, c[1].dtype(), DType::I32, 0);
}

Results batched_nms(Builder& b, const Call& c) {
  const Value given = b.cast(c.ranked(1, 3), DType::F32);
  const Dim pictures = given.dim(0), classes = given.dim(2);
  b.check(is_equal(classes, c.integer("numClasses")), "numClasses differs from the scores' {}", {classes});
  require(c.integer("topK") > 0, "topK must be positive");
  // Each class of each picture is a problem of its own.
  const std::vector<Value> top = best(b, b.flatten(b.transpose(given, {0, 2, 1}), 0, 2), c.integer("topK"));
  const Value all_boxes = b.flatten(b.transpose(boxes_by_class(b, c[0], given), {0, 2, 1, 3}), 0, 2);
  Value boxes = take_boxes(b, all_boxes, top[1]);
  const Value labels = b.rem(b.iota(top[0].shape(), 0), classes);
  const Value eligible = b.bit_and(b.less(c.real("scoreThreshold"), top[0]),
                                   b.bit_not(b.equal(labels, c.integer("backgroundLabelId", -1))));

  // In Caffe's pixel coordinates a box includes both of its edges.
  const double edge = !c.flag("isNormalized", true) && c.flag("caffeSemantics", true) ? 1 : 0;
  const std::vector<Value> corners = halves(b, boxes);
  const i64 most = c.integer("keepTopK");
  const Value kept = survivors(b, b.concat({corners[0], b.add(corners[1], edge)}, 2), b.unsqueeze(top[0], 1),
                               b.unsqueeze(eligible, 1), most, c.real("iouThreshold"));
  if (c.flag("clipBoxes", true)) boxes = b.clamp(boxes, 0, 1);
  const Shape flat{pictures, classes * top[0].dim(1)};
  const Candidates candidates{b.reshape(boxes, joined(flat, {4})), b.reshape(top[0], flat),
                              b.reshape(labels, flat), b.reshape(kept, flat)};
  return detections(b, candidates, most, c[1].dtype(), c[1].dtype(), -1);
}

constexpr std::string_view kBatchedFields =
    "shareLocation backgroundLabelId numClasses topK keepTopK scoreThreshold iouThreshold isNormalized "
    "clipBoxes scoreBits caffeSemantics";

const Operator kBuiltIn[] = {
    {"BatchedNMSDynamic_TRT", batched_nms, 2, kBatchedFields},
    {"BatchedNMS_TRT", batched_nms, 2, kBatchedFields},
    {"EfficientNMS_TRT", efficient_nms, 3,
     "score_threshold iou_threshold max_output_boxes background_class score_activation class_agnostic "
     "box_coding"},
};

PluginFields::mapped_type field_of(const std::string& name, const Attribute& attribute) {
  if (const auto* text = std::get_if<std::string>(&attribute)) return *text;
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) return *tensor;
  if (const auto* number = std::get_if<i64>(&attribute))
    return Tensor::of_integers(DType::I64, {}, {*number});
  if (const auto* number = std::get_if<double>(&attribute)) return Tensor::of(DType::F32, {}, {*number});
  if (const auto* list = std::get_if<Extents>(&attribute))
    return Tensor::of_integers(DType::I64, {std::ssize(*list)}, *list);
  if (const auto* list = std::get_if<std::vector<double>>(&attribute))
    return Tensor::of(DType::F32, {std::ssize(*list)}, *list);
  refuse("attribute '{}' is of a kind that plugins do not take", name);
}

/// Those that hold sizes become empty tensors, whose shapes have the sizes after a 0.
std::vector<Value> plugin_inputs(Builder& b, const Call& c) {
  std::vector<Value> inputs = c.values();
  for (const i64 index : c.integers(kShapeInputs)) {
    require(index >= 0 && index < std::ssize(inputs) && is_integer(inputs[index].dtype()),
            "shape input {} is not an input of integers", index);
    inputs[index] = b.full(joined({0}, c.frame().sizes(c[static_cast<int>(index)])), 0, DType::I64);
  }
  return inputs;
}

/// The part of `whole` that the plugin has counted in its other outputs.
Value counted_part(Builder& b, const Call& c, Value whole, const std::map<int, int>& counts,
                   const std::vector<Value>& outputs) {
  if (counts.empty()) return whole;
  Shape shape = whole.shape();
  for (const auto [axis, output] : counts) {
    require(axis >= 0 && axis < whole.rank(), "an output of rank {} has no axis {}", whole.rank(), axis);
    require(output >= 0 && output < std::ssize(outputs) && outputs[output].rank() == 0 &&
                is_integer(outputs[output].dtype()),
            "output {} is to give a size, but is not a scalar integer", output);
    shape[axis] = c.frame().sizes(outputs[output])[0];
    b.check(is_less_equal(shape[axis], whole.dim(axis)), "the plugin counts {} where it has room for {}",
            {shape[axis], whole.dim(axis)});
  }
  return b.reshape(b.slice_axis(b.reshape(whole, {whole.size()}), 0, 0, product(shape)), shape);
}

Results registered(Builder& b, const Call& c) {
  const PluginPtr plugin = plugin_named(c.layer().op_type, c.text("plugin_version", "1"));
  PluginFields fields;
  for (const auto& [name, attribute] : c.layer().attributes) {
    const Attribute* value = c.scope().resolve(attribute);
    if (value == nullptr || names_a_plugin(name)) continue;
    if (std::ranges::count(plugin->fields, name) > 0) {
      fields[name] = field_of(name, *value);
    } else if (name != kShapeInputs) {
      refuse("the plugin has no field '{}'", name);
    }
  }
  const std::vector<Value> inputs = plugin_inputs(b, c);
  const std::vector<ValueType> types = infer_outputs(*plugin, inputs, fields);
  const std::vector<Value> outputs = call_plugin(b, *plugin, inputs, fields, types);
  Results results;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    results.push_back(counted_part(b, c, outputs[i], types[i].counts, outputs));
  return results;
}

}  // namespace

const Operator& registered_plugin_operator() {
  static const Operator kRegistered{"", registered, kVariadic};
  return kRegistered;
}

bool is_registered_plugin(const Layer& layer) {
  return std::ranges::any_of(registered_plugins(),
                             [&](const PluginPtr& plugin) { return plugin->name == layer.op_type; });
}

std::span<const Operator> built_in_plugins() { return kBuiltIn; }

}  // namespace kiln::network
