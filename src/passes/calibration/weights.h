// Pruning and rounding the weights of one layer.
#pragma once

#include <span>
#include <vector>

#include "kiln/tensor.h"
#include "passes/calibration/layers.h"

namespace kiln::passes {

/// weights = codes * scales
struct RoundedWeights {
  Tensor codes;
  /// f32. Of the codes' rank, with size 1 on all but the output channels; or [blocks, outputs].
  Tensor scales;
  /// For each output channel, what its bias must gain to keep its mean. Empty if that is not known.
  std::vector<float> lost_means;
};

/// A copy of a layer's weights in f32.
class LayerWeights {
 public:
  /// Throws Error unless all are finite.
  explicit LayerWeights(const WeightedLayer& layer);

  const Tensor& tensor() const { return tensor_; }

  /// Keeps the two largest of each four along the input channels.
  void prune();
  /// For each input channel, its largest weight, relative to the largest of the same output channel.
  std::vector<float> input_shares() const;

  /// i8 or f8e4m3 codes with a scale for each output channel. The weights of each input channel are first
  /// multiplied by its entry of `factors`; `means` are those of the inputs. Either may be empty. The
  /// layer will read its inputs with `shift` added.
  RoundedWeights rounded(DType dtype, std::span<const float> factors, std::span<const float> means,
                         float shift) const;
  /// i4 codes of a matrix, with a scale for each `block` of a column.
  RoundedWeights rounded_in_blocks(i64 block) const;

 private:
  /// Calls visit(position, input channel, output channel) for each element, in the order of memory.
  template <class Visit>
  void for_each(const Visit& visit) const;

  Tensor tensor_;
  bool outputs_first_;
  bool transposed_conv_;
  i64 inputs_, outputs_, taps_;
};

}  // namespace kiln::passes
