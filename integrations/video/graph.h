#pragma once

#include "kiln/network.h"

namespace kiln::video {

/// Builds a network of fixed sizes, as expressions over f32 NCHW pictures.
class Graph {
 public:
  struct Value {
    std::string name;
    Extents shape;
  };
  static constexpr int kRows = 2, kColumns = 3;

  /// With casts between f32 and the ports' own types.
  Network network() const;

  Value input(const std::string& name, DType dtype, const Extents& shape);
  void output(const std::string& name, DType dtype, const Value& x);

  Value constant(const Extents& shape, const std::vector<double>& values);
  Value add(const Value& x, const Value& y) { return apply("Add", {x, y}, x.shape); }
  /// x * scale + shift
  Value affine(const Value& x, double scale, double shift);
  Value clamp(const Value& x, double low, double high);
  Value round(const Value& x) { return apply("Round", {x}, x.shape); }
  Value expand(const Value& x, const Extents& shape);

  Value channel(const Value& x, std::int64_t index);
  Value concat(const std::vector<Value>& parts);

  /// Linear interpolation along an axis: element i of the `length` lies at `first + i * step` in x.
  Value resample(const Value& x, int axis, std::int64_t length, double first, double step);
  /// Element i is the taps' sum over x from `i * stride - before` on. The borders are mirrored.
  Value filter(const Value& x, int axis, const std::vector<double>& taps, int before, int stride);

 private:
  Value apply(const std::string& op, const std::vector<Value>& inputs, const Extents& shape,
              const std::map<std::string, Layer::Attribute>& attributes = {});
  Value weight(const Tensor& tensor);
  Value integers(const std::vector<std::int64_t>& values);
  Value gather(const Value& x, int axis, const std::vector<std::int64_t>& positions);

  Network network_;
  std::vector<std::pair<std::string, DType>> retyped_inputs_, retyped_outputs_;
  int count_ = 0;
};

}  // namespace kiln::video
