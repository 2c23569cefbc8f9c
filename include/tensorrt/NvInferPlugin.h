#pragma once

#include "NvInfer.h"

/// kiln's built-in plugins are always there. Others are written against kiln/plugin.h.
inline bool initLibNvInferPlugins(void* /*logger*/, const char* /*plugin_namespace*/) { return true; }
