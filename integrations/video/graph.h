#pragma once

#include "kiln/network.h"

namespace kiln::video {

/// Adds layers of fixed sizes to a network, as expressions over f32 NCHW pictures. All of them are
/// elementwise or pick elements, so they fuse with each other and with their neighbours.
class Graph {
 public:
  struct Value {
    std::string name;
    Extents shape;
  };
  /// One row for each channel of a result.
  using Matrix = std::vector<std::vector<double>>;
  static constexpr int kRows = 2, kColumns = 3;

  explicit Graph(Network network = {}) : network_(std::move(network)) {}
  const Network& network() const { return network_; }

  // These convert between f32 and the ports' own types.

  /// A value that the network has already.
  Value existing(const PortInfo& port) { return cast({port.name, port.shape}, DType::F32); }
  Value input(const PortInfo& port);
  /// Gives x a name by which the network's own layers read it.
  void supply(const std::string& name, DType dtype, const Value& x);
  void output(const std::string& name, DType dtype, const Value& x);

  Value constant(const Extents& shape, const std::vector<double>& values);
  Value add(const Value& x, const Value& y) { return apply("Add", {x, y}, broadcast(x, y)); }
  Value multiply(const Value& x, const Value& y) { return apply("Mul", {x, y}, broadcast(x, y)); }
  /// x * scale + shift
  Value affine(const Value& x, double scale, double shift);
  Value clamp(const Value& x, double low, double high);
  Value round(const Value& x) { return apply("Round", {x}, x.shape); }
  Value rounded_to(DType dtype, const Value& x) { return cast(cast(x, dtype), DType::F32); }
  Value expand(const Value& x, const Extents& shape);

  Value channel(const Value& x, std::int64_t index);
  Value concat(const std::vector<Value>& parts);
  /// The matrix times each pixel's channels.
  Value mix(const Matrix& matrix, const Value& x);

  /// Linear interpolation along an axis: element i of the `length` lies at `first + i * step` in x.
  Value resample(const Value& x, int axis, std::int64_t length, double first, double step);
  /// Element i is the taps' sum over x from `i * stride - before` on. The borders are mirrored.
  Value filter(const Value& x, int axis, const std::vector<double>& taps, int before, int stride);

 private:
  static Extents broadcast(const Value& x, const Value& y);

  std::string new_name() { return "video/" + std::to_string(count_++); }
  Value apply(const std::string& op, const std::vector<Value>& inputs, const Extents& shape,
              const std::map<std::string, Layer::Attribute>& attributes = {});
  Value weight(const Tensor& tensor);
  Value integers(const std::vector<std::int64_t>& values);
  Value cast(const Value& x, DType dtype);
  Value gather(const Value& x, int axis, const std::vector<std::int64_t>& positions);

  Network network_;
  int count_ = 0;
};

}  // namespace kiln::video
