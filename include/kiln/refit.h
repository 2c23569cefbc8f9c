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

/// The model's weights and Constant layers, in nested networks too, of floating-point and quantised types.
/// Sizes and indices are part of the graph.
std::vector<WeightInfo> refittable_weights(const Engine& engine);

/// Gives the engine, its copies and their contexts those weights, and times nothing. Each has its old type
/// and number of elements, and is copied. Runs that are under way must have finished. A failure changes
/// nothing.
///
/// On a GPU the weights are overwritten where they lie, so a CUDA graph that has captured a context sees them
/// too. Where that cannot be, since the values change the kernels or the model needs the host between its
/// kernels, a warning says so. References to the ports of an engine that lacked its weights become invalid.
void refit(Engine& engine, const std::map<std::string, Tensor>& weights);
/// The same with weights_from() that model.
void refit(Engine& engine, const Network& model);
/// Every refittable weight, as a model of the same architecture has it.
std::map<std::string, Tensor> weights_from(const Network& model, const Engine& engine);

/// As Engine::serialize(), but without the refittable weights of more than 64 bytes.
Tensor serialize_without_weights(const Engine& engine);

}  // namespace kiln
