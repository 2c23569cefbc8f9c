#include "video/graph.h"

#include <algorithm>
#include <cmath>

namespace kiln::video {

using Value = Graph::Value;

Value Graph::input(const std::string& name, DType dtype, const Extents& shape) {
  network_.add_input(name, DType::F32, shape);
  retyped_inputs_.emplace_back(name, dtype);
  return {name, shape};
}

void Graph::output(const std::string& name, DType dtype, const Value& x) {
  network_.add_layer({"Identity", {x.name}, {name}});
  network_.mark_output(name);
  retyped_outputs_.emplace_back(name, dtype);
}

Network Graph::network() const {
  Network network = network_;
  for (const auto& [name, dtype] : retyped_inputs_) network.set_input_type(name, dtype);
  for (const auto& [name, dtype] : retyped_outputs_) network.set_output_type(name, dtype);
  return network;
}

Value Graph::constant(const Extents& shape, const std::vector<double>& values) {
  return weight(Tensor::of(DType::F32, shape, values));
}

Value Graph::affine(const Value& x, double scale, double shift) {
  const Value scaled = scale == 1 ? x : apply("Mul", {x, constant({}, {scale})}, x.shape);
  return shift == 0 ? scaled : add(scaled, constant({}, {shift}));
}

Value Graph::clamp(const Value& x, double low, double high) {
  return apply("Clip", {x, constant({}, {low}), constant({}, {high})}, x.shape);
}

Value Graph::expand(const Value& x, const Extents& shape) {
  return apply("Expand", {x, integers(shape)}, shape);
}

Value Graph::channel(const Value& x, std::int64_t index) {
  return apply("Slice", {x, integers({index}), integers({index + 1}), integers({1})},
               {1, 1, x.shape[kRows], x.shape[kColumns]});
}

Value Graph::concat(const std::vector<Value>& parts) {
  Extents shape = parts[0].shape;
  shape[1] = 0;
  for (const Value& part : parts) shape[1] += part.shape[1];
  return apply("Concat", parts, shape, {{"axis", std::int64_t{1}}});
}

Value Graph::resample(const Value& x, int axis, std::int64_t length, double first, double step) {
  if (first == 0 && step == 1) return x;
  const std::int64_t last = x.shape[axis] - 1;
  std::vector<std::int64_t> below, above;
  std::vector<double> shares;
  for (std::int64_t i = 0; i < length; ++i) {
    const double position = std::clamp(first + static_cast<double>(i) * step, 0.0, static_cast<double>(last));
    below.push_back(static_cast<std::int64_t>(position));
    above.push_back(std::min(below.back() + 1, last));
    shares.push_back(position - std::floor(position));
  }
  Extents along = {1, 1, 1, 1};
  along[axis] = length;
  const Value low = gather(x, axis, below);
  const Value rise = apply("Sub", {gather(x, axis, above), low}, low.shape);
  return add(low, apply("Mul", {rise, constant(along, shares)}, low.shape));
}

Value Graph::filter(const Value& x, int axis, const std::vector<double>& taps, int before, int stride) {
  const std::int64_t length = x.shape[axis], count = std::ssize(taps), channels = x.shape[1];
  std::vector<std::int64_t> mirrored;
  for (std::int64_t i = -before; i < length - stride + count - before; ++i) {
    const std::int64_t folded = (i < 0 ? -1 - i : i) % (2 * length);
    mirrored.push_back(std::min(folded, 2 * length - 1 - folded));
  }
  std::vector<double> weights;
  for (std::int64_t c = 0; c < channels; ++c) weights.insert(weights.end(), taps.begin(), taps.end());

  Extents kernel = {channels, 1, 1, 1}, strides = {1, 1}, shape = x.shape;
  kernel[axis] = count;
  strides[axis - kRows] = stride;
  shape[axis] = length / stride;
  return apply("Conv", {gather(x, axis, mirrored), constant(kernel, weights)}, shape,
               {{"group", channels}, {"strides", strides}});
}

Value Graph::apply(const std::string& op, const std::vector<Value>& inputs, const Extents& shape,
                   const std::map<std::string, Layer::Attribute>& attributes) {
  Layer layer = {op, {}, {"colour/" + std::to_string(count_++)}, attributes};
  for (const Value& input : inputs) layer.inputs.push_back(input.name);
  network_.add_layer(layer);
  return {layer.outputs[0], shape};
}

Value Graph::weight(const Tensor& tensor) {
  Value value = {"colour/" + std::to_string(count_++), tensor.shape()};
  network_.add_weight(value.name, tensor);
  return value;
}

Value Graph::integers(const std::vector<std::int64_t>& values) {
  return weight(Tensor::of_integers(DType::I64, {std::ssize(values)}, values));
}

Value Graph::gather(const Value& x, int axis, const std::vector<std::int64_t>& positions) {
  Extents shape = x.shape;
  shape[axis] = std::ssize(positions);
  return apply("Gather", {x, integers(positions)}, shape, {{"axis", std::int64_t{axis}}});
}

}  // namespace kiln::video
