#include "video/graph.h"

#include <algorithm>
#include <cmath>

namespace kiln::video {

using Value = Graph::Value;

Value Graph::input(const PortInfo& port) {
  network_.add_input(port.name, port.dtype, port.shape);
  return existing(port);
}

void Graph::supply(const std::string& name, DType dtype, const Value& x) {
  network_.add_layer({"Identity", {cast(x, dtype).name}, {name}, {}, new_name()});
}

void Graph::output(const std::string& name, DType dtype, const Value& x) {
  supply(name, dtype, x);
  network_.mark_output(name);
}

Value Graph::constant(const Extents& shape, const std::vector<double>& values) {
  return weight(Tensor::of(DType::F32, shape, values));
}

Value Graph::affine(const Value& x, double scale, double shift) {
  const Value scaled = scale == 1 ? x : multiply(x, constant({}, {scale}));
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

Value Graph::mix(const Matrix& matrix, const Value& x) {
  Value sum;
  for (std::int64_t c = 0; c < x.shape[1]; ++c) {
    std::vector<double> column;
    for (const std::vector<double>& row : matrix) column.push_back(row[c]);
    const Value term = multiply(channel(x, c), constant({1, std::ssize(column), 1, 1}, column));
    sum = c == 0 ? term : add(sum, term);
  }
  return sum;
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
  return add(low, multiply(rise, constant(along, shares)));
}

Value Graph::filter(const Value& x, int axis, const std::vector<double>& taps, int before, int stride) {
  const std::int64_t length = x.shape[axis];
  Value sum;
  for (std::int64_t tap = 0; tap < std::ssize(taps); ++tap) {
    std::vector<std::int64_t> positions;
    for (std::int64_t i = tap - before; std::ssize(positions) < length / stride; i += stride) {
      const std::int64_t folded = (i < 0 ? -1 - i : i) % (2 * length);
      positions.push_back(std::min(folded, 2 * length - 1 - folded));
    }
    const Value term = affine(gather(x, axis, positions), taps[tap], 0);
    sum = tap == 0 ? term : add(sum, term);
  }
  return sum;
}

Extents Graph::broadcast(const Value& x, const Value& y) {
  Extents shape = x.shape;
  for (std::size_t axis = 0; axis < y.shape.size(); ++axis)
    shape[axis] = std::max(shape[axis], y.shape[axis]);
  return shape;
}

Value Graph::apply(const std::string& op, const std::vector<Value>& inputs, const Extents& shape,
                   const std::map<std::string, Layer::Attribute>& attributes) {
  const std::string name = new_name();
  Layer layer = {op, {}, {name}, attributes, name};
  for (const Value& input : inputs) layer.inputs.push_back(input.name);
  network_.add_layer(layer);
  return {name, shape};
}

Value Graph::weight(const Tensor& tensor) {
  Value value = {new_name(), tensor.shape()};
  network_.add_weight(value.name, tensor);
  return value;
}

Value Graph::cast(const Value& x, DType dtype) {
  return apply("CastLike", {x, weight(Tensor::zeros(dtype, {}))}, x.shape);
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
