#pragma once

#include "settings.h"

namespace kiln::trtexec {

/// Builds and saves the engine, or loads it, and logs how long that took.
Engine obtain_engine(const Settings& settings);

}  // namespace kiln::trtexec
