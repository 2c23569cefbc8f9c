#pragma once

#include <string>
#include <vector>

#include "kiln/engine.h"

namespace kiln::tools {

/// One self-contained HTML page with the engine's fused graph and the time of each layer.
std::string page_text(const Engine& engine, const std::vector<LayerTime>& times);

}  // namespace kiln::tools
