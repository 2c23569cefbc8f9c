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
runtime::EnginePtr refit_engine(const runtime::Engine& engine, const std::map<std::string, Tensor>& weights);

/// Keeps a copy of the network in `contents`.
void store_network(const network::Network& network, runtime::EngineContents& contents);
network::Network stored_network(const runtime::EngineContents& contents);

}  // namespace kiln::builder
