// A refittable engine stores its source network, not the graph made from it. Loading and refitting run the
// passes again, which rechecks whatever they decide by a weight's value, and find their kernels in its
// sections.
#pragma once

#include "builder/build.h"
#include "kiln/refit.h"

namespace kiln::builder {

bool is_refittable(const runtime::EngineContents& contents);
/// Whether weights were left out of it.
bool is_stripped(const runtime::EngineContents& contents);

// These throw Error unless it is refittable.

std::vector<WeightInfo> refittable_weights(const runtime::EngineContents& contents);
runtime::EngineContents without_weights(runtime::EngineContents contents);
/// Leaves `engine` as it is. `settings` are those with which it was built or loaded.
runtime::EnginePtr refit_engine(const runtime::Engine& engine, const std::map<std::string, Tensor>& weights,
                                DeviceSettings settings);
/// What `model` has for each refittable weight. Throws Error if it lacks one, or differs in another weight.
std::map<std::string, Tensor> weights_from(const network::Network& model,
                                           const runtime::EngineContents& contents);

/// Keeps a copy of the network in `contents`.
void store_network(const network::Network& network, runtime::EngineContents& contents);
network::Network stored_network(const runtime::EngineContents& contents);

}  // namespace kiln::builder
