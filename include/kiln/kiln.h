// All of kiln's C++ interface.
#pragma once

#include "kiln/accuracy.h"
#include "kiln/build.h"
#include "kiln/cache.h"
#include "kiln/context.h"
#include "kiln/device.h"
#include "kiln/engine.h"
#include "kiln/error.h"
#include "kiln/inspect.h"
#include "kiln/kernel_cache.h"
#include "kiln/log.h"
#include "kiln/names.h"
#include "kiln/network.h"
#include "kiln/plugin.h"
#include "kiln/refit.h"
#include "kiln/sparsity.h"
#include "kiln/version.h"
