#include "passes/calibration/weights.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/ops.h"
#include "passes/constants.h"

namespace kiln::passes {
namespace {

/// To nearest even, for small numbers, and without a call.
float nearest(float x) {
  constexpr float kNoFraction = 0x1.8p23F;
  return x + kNoFraction - kNoFraction;
}

/// Any scale suits weights that are all 0, or too small for their reciprocal.
float scale_for(float largest, float top_code) {
  return std::abs(largest) < 0x1p-100F ? 1 : largest / top_code;
}

float four_bit_code(float weight, float inverse_scale) {
  return nearest(std::clamp(weight * inverse_scale, -8.0F, 7.0F));
}

/// Four bits have one code more below 0 than above, which goes to the weight of the greatest magnitude.
/// Clipping that one a little often serves the others.
float best_block_scale(std::span<const float> weights) {
  const float extreme = std::ranges::max(weights, {}, [](float x) { return std::abs(x); });
  float best = 0, least = HUGE_VALF;
  for (const float top_code : {-8.0F, -7.5F, -8.5F, -9.0F, -9.75F}) {
    const float scale = scale_for(extreme, top_code), inverse = 1 / scale;
    float error = 0;
    for (const float weight : weights) {
      const float difference = four_bit_code(weight, inverse) * scale - weight;
      error += difference * difference;
    }
    if (error < least || best == 0) {
      least = error;
      best = scale;
    }
  }
  return best;
}

}  // namespace

template <class Visit>
void LayerWeights::for_each(const Visit& visit) const {
  const i64 rows = outputs_first_ ? outputs_ : inputs_, columns = outputs_first_ ? inputs_ : outputs_;
  for (i64 row = 0, position = 0; row < rows; ++row) {
    for (i64 column = 0; column < columns; ++column) {
      for (i64 tap = 0; tap < taps_; ++tap)
        visit(position++, outputs_first_ ? column : row, outputs_first_ ? row : column);
    }
  }
}

LayerWeights::LayerWeights(const WeightedLayer& layer)
    : tensor_(DType::F32, evaluate(layer.weights().shape())),
      outputs_first_(layer.product->is(ops::kConv)),
      transposed_conv_(layer.product->is(ops::kConvTranspose)),
      inputs_(layer.inputs()),
      outputs_(layer.outputs()),
      taps_(tensor_.size() / inputs_ / outputs_) {
  const std::vector<Tensor> results = evaluate_constant(*layer.weights().node);
  require(!results.empty(), "the weights of '{}' cannot be computed", layer.name);
  const Tensor source = results[layer.weights().index].converted(DType::F32);
  require(std::ranges::all_of(source.elements<float>(), [](float x) { return std::isfinite(x); }),
          "the weights of '{}' hold NaN or infinity, and cannot be quantised or pruned", layer.name);
  std::ranges::copy(source.elements<float>(), tensor_.elements<float>().begin());
}

void LayerWeights::prune() {
  const std::span<float> weights = tensor_.elements<float>();
  const i64 step = outputs_first_ ? taps_ : outputs_ * taps_;
  for_each([&](i64 position, i64 input, i64 /*output*/) {
    if (input % 4 != 0) return;
    const auto magnitude = [&](i64 i) {
      return input + i < inputs_ ? std::abs(weights[position + i * step]) : 0;
    };
    const std::array magnitudes{magnitude(0), magnitude(1), magnitude(2), magnitude(3)};
    for (i64 i = 0; i < 4 && input + i < inputs_; ++i) {
      int ahead = 0;
      for (i64 j = 0; j < 4; ++j)
        ahead += magnitudes[j] > magnitudes[i] || (magnitudes[j] == magnitudes[i] && j < i) ? 1 : 0;
      if (ahead >= 2) weights[position + i * step] = 0;
    }
  });
}

std::vector<float> LayerWeights::input_shares() const {
  const std::span<const float> weights = tensor_.elements<const float>();
  std::vector<float> units(outputs_), shares(inputs_);
  for_each([&](i64 i, i64 /*input*/, i64 output) {
    units[output] = std::max(units[output], std::abs(weights[i]));
  });
  for (float& unit : units) unit = 1 / scale_for(unit, 1);
  for_each([&](i64 i, i64 input, i64 output) {
    shares[input] = std::max(shares[input], std::abs(weights[i]) * units[output]);
  });
  return shares;
}

RoundedWeights LayerWeights::rounded(DType dtype, std::span<const float> factors,
                                     std::span<const float> means, float shift) const {
  const std::span<const float> weights = tensor_.elements<const float>();
  const auto factor = [&](i64 input) { return factors.empty() ? 1 : factors[input]; };
  Extents lined_up(tensor_.rank(), 1);
  lined_up[outputs_first_ ? 0 : 1] = outputs_;
  RoundedWeights result{Tensor(dtype, tensor_.shape()), Tensor::zeros(DType::F32, lined_up)};

  const std::span<float> scales = result.scales.elements<float>();
  for_each([&](i64 i, i64 input, i64 output) {
    scales[output] = std::max(scales[output], std::abs(weights[i] * factor(input)));
  });
  for (float& scale : scales) scale = scale_for(scale, dtype == DType::I8 ? 127 : 448);

  // Each result of a transposed convolution meets other taps.
  if ((!means.empty() || shift != 0) && !transposed_conv_) result.lost_means.resize(outputs_);
  const std::span<u8> codes = result.codes.elements<u8>();
  for_each([&](i64 i, i64 input, i64 output) {
    const float exact = weights[i] * factor(input) / scales[output];
    codes[i] =
        dtype == DType::I8 ? static_cast<u8>(static_cast<i8>(nearest(exact))) : f8e4m3::from(exact).bits;
    if (result.lost_means.empty()) return;
    const float code = dtype == DType::I8 ? nearest(exact) : f8e4m3{codes[i]}.get();
    const float mean = means.empty() ? 0 : means[input];
    result.lost_means[output] += ((exact - code) * mean - code * shift) * scales[output] / factor(input);
  });
  return result;
}

RoundedWeights LayerWeights::rounded_in_blocks(i64 block) const {
  const std::span<const float> weights = tensor_.elements<const float>();
  const i64 blocks = (inputs_ + block - 1) / block;
  RoundedWeights result{Tensor(DType::I4, tensor_.shape()), Tensor(DType::F32, {blocks, outputs_})};
  std::vector<float> column;
  for (i64 first = 0; first < inputs_; first += block) {
    column.resize(std::min(block, inputs_ - first));
    for (i64 output = 0; output < outputs_; ++output) {
      const auto position = [&](i64 i) { return (first + i) * outputs_ + output; };
      for (i64 i = 0; i < column.size(); ++i) column[i] = weights[position(i)];
      const float scale = best_block_scale(column), inverse = 1 / scale;
      result.scales.elements<float>()[first / block * outputs_ + output] = scale;
      for (i64 i = 0; i < column.size(); ++i)
        result.codes.elements<i4>()[position(i)] =
            i4::from(static_cast<i8>(four_bit_code(column[i], inverse)));
    }
  }
  return result;
}

}  // namespace kiln::passes
