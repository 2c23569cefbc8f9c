// A plan as people see it.
#pragma once

#include <vector>

#include "compiler/plan.h"
#include "kiln/info.h"

namespace kiln::runtime {

/// Whether describe_layers() lists the step.
bool is_layer(const compiler::Plan::StepRef& step);

/// Without its sources.
LayerInfo describe_layer(const compiler::Plan::StepRef& step, const Bindings& sizes);

/// Every step but the checks, at the typical sizes but for `symbols`, which have their values in `sizes`.
std::vector<LayerInfo> describe_layers(const compiler::Plan& plan, const Shape& symbols = {},
                                       const Bindings& sizes = {});

/// The seconds that the device's ceilings allow for a layer.
double floor_seconds(const LayerInfo& layer, const DeviceInfo& device);

}  // namespace kiln::runtime
