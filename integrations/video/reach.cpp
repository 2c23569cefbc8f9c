#include "video/reach.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

namespace kiln::video {
namespace {

using Names = std::set<std::string, std::less<>>;
using Shapes = std::map<std::string, Extents>;

const Names kPointwise = {"Abs",       "Add",         "BatchNormalization",
                          "Cast",      "Clip",        "Div",
                          "Elu",       "Erf",         "Exp",
                          "Gelu",      "HardSigmoid", "HardSwish",
                          "Identity",  "Max",         "Min",
                          "Mish",      "Mul",         "Neg",
                          "LeakyRelu", "Pow",         "PRelu",
                          "Relu",      "Sigmoid",     "Softplus",
                          "Sqrt",      "Sub",         "Tanh"};
const Names kWindows = {"Conv", "ConvTranspose", "MaxPool", "AveragePool"};
const Names kResizes = {"Resize", "Upsample"};
const Names kShuffles = {"DepthToSpace", "SpaceToDepth"};
const Names kCrops = {"Slice", "Pad", "Concat", "Split"};

bool is_sized(const Layer& layer) {
  const std::string& op = layer.op_type;
  return kWindows.contains(op) || kResizes.contains(op) || kShuffles.contains(op) || kCrops.contains(op) ||
         op == "Reshape" || op == "Transpose";
}

// Those whose operands lie over each other, pixel by pixel.
bool joins_operands(const Layer& layer) {
  return layer.op_type == "Concat" ||
         (kPointwise.contains(layer.op_type) && layer.op_type != "BatchNormalization");
}

std::string text_of(const Layer& layer, const std::string& name) {
  return layer.attributes.contains(name) ? std::get<std::string>(layer.attributes.at(name)) : "";
}

// The names of the constants that hold only ones.
Names ones_in(const Network& network) {
  std::vector<NamedTensor> constants = network.weights();
  for (const Layer& layer : network.layers()) {
    if (layer.op_type == "Constant" && layer.attributes.contains("value"))
      constants.push_back({layer.outputs[0], std::get<Tensor>(layer.attributes.at("value"))});
  }
  Names ones;
  for (const auto& [name, tensor] : constants) {
    if (is_integer(tensor.dtype()) && std::ranges::count(tensor.to_integers(), 1) == tensor.size())
      ones.insert(name);
  }
  return ones;
}

// The layers that the picture passes through, each after those that it reads.
std::vector<Layer> picture_layers(const Network& network) {
  std::vector<Layer> layers = network.layers(), ordered;
  Names carriers = {network.inputs()[0].name};
  const auto reads_any = [](const Layer& layer, const Names& names) {
    return std::ranges::any_of(layer.inputs, [&](const std::string& name) { return names.contains(name); });
  };
  for (std::size_t known = 0; std::exchange(known, carriers.size()) != carriers.size();) {
    for (const Layer& layer : layers) {
      if (layer.op_type != "Shape" && reads_any(layer, carriers))
        carriers.insert(layer.outputs.begin(), layer.outputs.end());
    }
    carriers.erase("");
  }
  carriers.erase(network.inputs()[0].name);  // now those not yet made
  for (std::size_t done = 1; std::exchange(done, ordered.size()) != ordered.size();) {
    for (const Layer& layer : layers) {
      if (!carriers.contains(layer.outputs[0]) || reads_any(layer, carriers)) continue;
      for (const std::string& name : layer.outputs) carriers.erase(name);
      ordered.push_back(layer);
    }
  }
  return ordered;
}

Shapes shapes_around(const std::vector<Layer>& layers, Network network, const Extents& probe) {
  network.set_input_shape(network.inputs()[0].name, probe);
  Names wanted;
  for (const Layer& layer : layers) {
    if (joins_operands(layer)) wanted.insert(layer.inputs.begin(), layer.inputs.end());
    if (!is_sized(layer)) continue;
    wanted.insert({layer.inputs[0], layer.outputs[0]});
    if (layer.op_type.starts_with("Conv")) wanted.insert(layer.inputs[1]);
  }
  wanted.erase("");
  Shapes shapes;
  for (const PortInfo& value : network.describe({wanted.begin(), wanted.end()}))
    shapes[value.name] = value.shape;
  return shapes;
}

Extents integers_of(const Layer& layer, const std::string& name, const Extents& otherwise) {
  const auto found = layer.attributes.find(name);
  return found == layer.attributes.end() ? otherwise : std::get<Extents>(found->second);
}

// What one value's elements cover, in input pixels.
struct Field {
  double radius = 0;  // beyond their own cells
  double step = 1;
};
using Fields = std::map<std::string, Field>;

Field after_window(const Layer& layer, const Shapes& shapes, Field field) {
  const bool transposed = layer.op_type == "ConvTranspose";
  const Extents kernel = layer.op_type.starts_with("Conv") ? Extents(shapes.at(layer.inputs[1]).begin() + 2,
                                                                     shapes.at(layer.inputs[1]).end())
                                                           : integers_of(layer, "kernel_shape", {1});
  const std::int64_t span =
      (std::ranges::max(kernel) - 1) * std::ranges::max(integers_of(layer, "dilations", {1})) + 1;
  const std::int64_t stride = std::ranges::max(integers_of(layer, "strides", {1}));
  // Explicit pads may put the whole window on one side.
  const Extents pads = integers_of(layer, "pads", {0});
  const std::int64_t excess = std::max<std::int64_t>(span - stride, 0);
  const bool even = std::ranges::min(pads) == std::ranges::max(pads);
  const auto beyond = static_cast<double>(even ? (excess + 1) / 2 : excess);
  const auto factor = static_cast<double>(stride);
  if (transposed) return {field.radius + std::ceil(beyond / factor) * field.step, field.step / factor};
  return {field.radius + beyond * field.step, field.step * factor};
}

// None for a layer that is not known to be local.
std::optional<Field> after(const Layer& layer, const Shapes& shapes, const Extents& probe, Field field) {
  const std::string& op = layer.op_type;
  if (kPointwise.contains(op)) return field;
  if (!is_sized(layer)) return std::nullopt;
  const Extents &from = shapes.at(layer.inputs[0]), &to = shapes.at(layer.outputs[0]);
  // A pixel shuffle written out: to six axes, a transpose, and back to four.
  if (op == "Transpose" && from.size() == 6) return field;
  if (op == "Reshape" && from.size() == 4 && to.size() == 6) return field;
  if (op == "Reshape" && from.size() == 6 && to.size() == 4) {
    return Field{field.radius, static_cast<double>(probe[2]) / static_cast<double>(to[2])};
  }
  if (from.size() != 4 || to.size() != 4 || op == "Transpose" || op == "Reshape") return std::nullopt;

  if (kWindows.contains(op)) return after_window(layer, shapes, field);
  if (kCrops.contains(op)) {
    const std::int64_t moved = std::max(std::abs(from[2] - to[2]), std::abs(from[3] - to[3]));
    return Field{field.radius + static_cast<double>(moved) * field.step, field.step};
  }
  const double step = field.step * static_cast<double>(from[2]) / static_cast<double>(to[2]);
  if (kShuffles.contains(op)) return Field{field.radius, step};

  if (text_of(layer, "coordinate_transformation_mode") == "align_corners")
    return std::nullopt;  // depends on the whole size
  const int neighbours = text_of(layer, "mode") == "cubic" ? 2 : 1;
  return Field{field.radius + neighbours * std::max(field.step, step), step};
}

// Whether a layer of a local kind does what a tile cannot: it flips or strides, wraps around, or brings in a
// map that is not made from the picture, such as one of coordinates.
bool depends_on_position(const Layer& layer, const Shapes& shapes, const Fields& fields, const Names& ones) {
  if (layer.op_type == "Slice")
    return layer.inputs.size() > 4 && !layer.inputs[4].empty() && !ones.contains(layer.inputs[4]);
  if (layer.op_type == "Pad") return text_of(layer, "mode") == "wrap";
  return joins_operands(layer) && std::ranges::any_of(layer.inputs, [&](const std::string& name) {
           if (name.empty() || fields.contains(name)) return false;
           return std::ranges::any_of(shapes.at(name) | std::views::reverse | std::views::take(2),
                                      [](auto size) { return size != 1; });
         });
}

}  // namespace

Reach reach_of(const Network& network, const Extents& probe) {
  const std::vector<Layer> layers = picture_layers(network);
  const Shapes shapes = shapes_around(layers, network, probe);

  Reach reach;
  const Names ones = ones_in(network);
  Fields fields = {{network.inputs()[0].name, {}}};
  for (const Layer& layer : layers) {
    Field widest = {.step = 0};
    for (const std::string& name : layer.inputs) {
      if (!fields.contains(name)) continue;
      widest = {std::max(widest.radius, fields[name].radius),
                widest.step > 0 ? widest.step : fields[name].step};
    }
    const std::optional<Field> field = after(layer, shapes, probe, widest);
    const bool local = field && !depends_on_position(layer, shapes, fields, ones);
    if (!local && reach.global_op.empty()) reach.global_op = layer.op_type;
    Field result = field.value_or(widest);
    // A finer layer that looks just into a coarse cell depends on all of it.
    if (result.step < widest.step) result.radius = std::ceil(result.radius / widest.step) * widest.step;
    for (const std::string& name : layer.outputs) fields[name] = result;
    reach.alignment = std::lcm(reach.alignment, std::max<std::int64_t>(std::llround(result.step), 1));
  }
  reach.radius = std::llround(std::ceil(fields[network.outputs()[0].name].radius));
  return reach;
}

}  // namespace kiln::video
