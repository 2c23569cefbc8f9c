// The layers of a float graph that kiln can quantise or prune.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace kiln::passes {

/// A product of an activation and constant weights.
struct WeightedLayer {
  const Node* product = nullptr;
  /// Unique in the graph, and the same at any shapes.
  std::string name;
  /// Its result with the bias, if that is stored only for a later layer to add it to its own.
  Value shortcut;

  Value input() const { return product->inputs[0]; }
  Value weights() const { return product->inputs[1]; }
  i64 inputs() const { return input().dim(1).value(); }
  i64 outputs() const { return product->result().dim(1).value(); }
  std::string shortcut_name() const { return name + " result"; }
};

/// Those of a simplified graph, outside its loops and branches, that are large enough to gain from it.
/// Channels are axis 1 of their inputs and results.
std::vector<WeightedLayer> weighted_layers(const Graph& graph);

/// Whether the product's weights are quantised.
bool has_quantized_weights(const Node& product);

}  // namespace kiln::passes
