#include "kiln/sparsity.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/log.h"

namespace kiln {
namespace {

template <class T>
T attribute_or(const Layer& layer, const std::string& name, T fallback) {
  const auto found = layer.attributes.find(name);
  const T* value = found == layer.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value ? *value : fallback;
}

/// Of the layer's second input; none for a layer that is no product.
std::optional<int> summed_axis(const Layer& layer) {
  if (!layer.domain.empty() || layer.inputs.size() < 2) return std::nullopt;
  if (layer.op_type == "Conv") return 1;
  if (layer.op_type == "MatMul") return 0;
  if (layer.op_type == "Gemm") return attribute_or<std::int64_t>(layer, "transB", 0) != 0 ? 1 : 0;
  return std::nullopt;
}

}  // namespace

Tensor pruned_2_of_4(const Tensor& weight, int axis) {
  require(axis >= 0 && axis < weight.rank(), "axis {} is out of range for rank {}", axis, weight.rank());
  Tensor pruned = Tensor::zeros(weight.dtype(), weight.shape());
  const std::size_t run = std::accumulate(weight.shape().begin() + axis + 1, weight.shape().end(),
                                          bytes_of(weight.dtype()), std::multiplies());
  for (std::size_t offset = 0; offset < weight.bytes(); offset += run) {
    if (offset / run % weight.shape()[axis] % 4 >= 2) continue;
    std::memcpy(static_cast<char*>(pruned.data()) + offset, static_cast<char*>(weight.data()) + offset, run);
  }
  return pruned;
}

int prune_2_of_4(Network& network) {
  const std::vector<Layer> layers = network.layers();
  std::map<std::string, const Layer*> transposes;
  for (const Layer& layer : layers) {
    if (layer.op_type == "Transpose" && layer.inputs.size() == 1 && layer.outputs.size() == 1)
      transposes[layer.outputs[0]] = &layer;
  }
  std::map<std::string, Tensor> dense;
  for (const auto& [name, tensor] : network.weights()) dense[name] = tensor;

  int count = 0;
  for (const Layer& layer : layers) {
    std::optional<int> axis = summed_axis(layer);
    if (!axis) continue;
    const bool is_matrix = layer.op_type != "Conv";
    std::string name = layer.inputs[1];
    if (is_matrix && transposes.contains(name)) {
      if (attribute_or(*transposes[name], "perm", Extents{1, 0}) == Extents{1, 0}) axis = 1 - *axis;
      name = transposes[name]->inputs[0];
    }
    const auto weight = dense.extract(name);
    if (!weight || !is_float(weight.mapped().dtype())) continue;
    if (is_matrix ? weight.mapped().rank() != 2 : weight.mapped().rank() < 3) continue;
    network.set_weight(name, pruned_2_of_4(weight.mapped(), *axis));
    ++count;
  }
  if (count > 0)
    log(LogLevel::Warning, "{} weights were pruned to 2:4 sparsity, so the outputs change", count);
  return count;
}

}  // namespace kiln
