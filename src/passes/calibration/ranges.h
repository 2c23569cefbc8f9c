// What calibration knows of the tensors that layers read, and its text form.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::passes {

struct TensorRange {
  float limit = 0;  ///< greater magnitudes are clipped
  /// For each channel, its own limit and its mean. Empty if they are not known.
  std::vector<float> limits, means;
};

/// By WeightedLayer::name, or by the name of a source layer.
using RangeTable = std::map<std::string, TensorRange>;

/// A calibration cache is a heading and then lines of the form `NAME: HEX`, where HEX is the bits of the f32
/// limit / 127. TensorRT's lines name tensors. kiln adds lines for layers, whose NAME is `kiln DATA LAYER`.
struct CalibrationCache {
  std::string heading;
  std::map<std::string, float> tensors;  ///< their limits
  RangeTable layers;

  /// Throws an Error that names the line.
  static CalibrationCache parse(std::string_view text);
  std::string text() const;
};

// These choose a limit from a sample of a tensor's values.

float percentile_limit(std::span<const float> values, double percent);
/// The one at which 128 levels keep the distribution of magnitudes best, by Kullback-Leibler divergence.
float entropy_limit(std::span<const float> values);

}  // namespace kiln::passes
