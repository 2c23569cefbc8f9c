// Engines for networks that can be lowered only when a run's inputs are known.
#pragma once

#include "builder/build.h"

namespace kiln::builder {

/// `contents` holds the network and the settings that it is to be built with.
runtime::EnginePtr deferred_engine(runtime::EngineContents contents, compiler::BackendPtr backend,
                                   const DeviceSettings& settings);

}  // namespace kiln::builder
