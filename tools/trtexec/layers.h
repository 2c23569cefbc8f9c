// The flags that concern single layers. Each function makes an untuned build, to see what fusion leaves.
#pragma once

#include "settings.h"

namespace kiln::trtexec {

std::vector<LayerPrecision> layer_precisions(const Settings& settings, const Network& network,
                                             const BuilderConfig& config);

/// The network's values that a fused layer ends in, apart from those that are outputs already.
std::vector<std::string> unfused_tensors(const Network& network, const BuilderConfig& config);

}  // namespace kiln::trtexec
