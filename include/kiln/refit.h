// New weights for an engine that was built with BuilderConfig::refittable.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kiln/engine.h"
#include "kiln/network.h"

namespace kiln {

struct WeightInfo {
  std::string name;
  DType dtype = DType::F32;
  Extents shape;
  /// Left out by serialize_without_weights(). The engine runs only once none is.
  bool missing = false;
};

bool is_refittable(const Engine& engine);

// The rest throw Error for an engine that is not refittable.

/// The model's named weights of floating-point and quantised types. Sizes and indices are part of the graph.
std::vector<WeightInfo> refittable_weights(const Engine& engine);

/// An engine with those weights in place of the old ones, and the same kernels: nothing is timed again.
/// Each has its old type and number of elements, and is copied. `engine` and its contexts stay as they are.
Engine refit(const Engine& engine, const std::map<std::string, Tensor>& weights);
/// Takes every refittable weight from a model of the same architecture.
Engine refit(const Engine& engine, const Network& model);

/// As Engine::serialize(), but without the refittable weights of more than 64 bytes.
Tensor serialize_without_weights(const Engine& engine);

}  // namespace kiln
