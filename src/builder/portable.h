// The half of a build that is the same for every device.
#pragma once

#include "builder/build.h"
#include "network/lower.h"

namespace kiln::builder {

/// One graph serves all the profiles, so its symbols are bounded by their union. Throws Error for a range
/// that is out of order.
network::LowerOptions lower_options(const GraphSettings& settings);

/// From a freshly lowered graph to the one that an engine stores.
GraphPtr make_portable(Graph graph, const GraphSettings& settings, const compiler::Phase& parent);

}  // namespace kiln::builder
