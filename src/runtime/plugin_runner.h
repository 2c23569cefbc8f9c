#pragma once

#include "runtime/control.h"

namespace kiln::runtime {

std::unique_ptr<ControlRunner> make_plugin_runner(const Node& node, Workspace& workspace);

/// Throws Error unless every plugin that the graph calls is registered.
void require_plugins(const Graph& graph);

}  // namespace kiln::runtime
