#pragma once

#include <string>
#include <vector>

#include "kiln/engine.h"

namespace kiln::tools {

/// A trace in the JSON format that Perfetto reads: one track of whole runs, given in seconds, and one of the
/// layers, laid end to end since each was timed alone.
std::string trace_text(const Engine& engine, const std::vector<double>& runs,
                       const std::vector<LayerTime>& layers);

}  // namespace kiln::tools
