// The settings of a build as an engine file keeps them: text by name.
#pragma once

#include "builder/build.h"

namespace kiln::builder {

/// Contents with only the name, the profiles, the settings and the knobs.
runtime::EngineContents record_settings(const BuildSettings& settings);

GraphSettings recorded_graph_settings(const runtime::EngineContents& contents);

/// The knobs of `settings`, and if the engine was built for the same back end, its own too.
compiler::Knobs knobs_for(const runtime::EngineContents& contents, const DeviceSettings& settings);

}  // namespace kiln::builder
