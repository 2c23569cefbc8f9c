// Settings for building a float model with narrower arithmetic; see docs/quantization.md.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

enum class Quantization : std::uint8_t {
  None,
  Int8,         ///< the operands of products; needs samples or a cache
  Fp8,          ///< the same in FP8 E4M3
  Int8Weights,  ///< only the weights of matrix products
  Int4Weights,
};

/// How the range of a tensor is chosen from the values that it took.
enum class RangeMethod : std::uint8_t {
  MinMax,      ///< the largest magnitude
  Percentile,  ///< the magnitude that `percentile` percent of the values stay within
  Entropy,     ///< the one that loses the least information
};

/// A tensor for each input of a model, by name.
using Sample = std::map<std::string, Tensor>;

struct QuantizationConfig {
  Quantization format = Quantization::None;
  /// Typical inputs. They give the ranges, and the error is measured on them.
  std::vector<Sample> samples;
  RangeMethod method = RangeMethod::MinMax;
  double percentile = 99.99;
  /// The text of a calibration cache, kiln's or TensorRT's. Its ranges are used instead of the samples'.
  std::string cache;
  /// The largest relative error of an output on the samples. The most sensitive layers stay wide to meet it.
  std::optional<double> max_error;
  /// Keeps only the two largest of each four weights of a product, so that sparse tensor cores can run it.
  bool prune = false;
};

}  // namespace kiln
