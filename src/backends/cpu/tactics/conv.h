// The kernels for convolution. conv.cpp chooses among them.
#pragma once

#include "backends/cpu/tactics/tactic.h"

namespace kiln::cpu {

/// Takes any convolution.
Choice direct_conv(const Region& region, const Bindings& typical);

/// Takes one filter for each channel.
Choice depthwise_conv();

Choice winograd_conv();
/// Whether it applies, and is expected to beat direct_conv().
bool winograd_pays(const Region& region, const Bindings& typical);

}  // namespace kiln::cpu
