// The settings of a build as an engine file keeps them: text by name.
#pragma once

#include "builder/build.h"

namespace kiln::builder {

/// Contents with only the name, the profiles, the settings and the knobs.
runtime::EngineContents record_settings(const BuildSettings& settings);

GraphSettings recorded_graph_settings(const runtime::EngineContents& contents);

/// `settings`, with what they leave open taken from the engine's build: the workspace limit, and on the same
/// back end those knobs that the device takes.
DeviceSettings completed_by(const runtime::EngineContents& contents, DeviceSettings settings);

}  // namespace kiln::builder
