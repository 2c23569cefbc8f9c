// The kernels for convolution. conv.cpp chooses among them.
#pragma once

#include "backends/cpu/tactics/tactic.h"

namespace kiln::cpu {

/// Whether the input is a program, and not an array that the kernels can read. Only a pointwise convolution's
/// is.
bool computes_input(const Region& region);

/// Takes any convolution.
Choice direct_conv(const Region& region, const Bindings& typical);

/// Takes one filter for each channel.
Choice depthwise_conv();

// These two take only one group, constant filters, and an array whose channels are neighbours.

Choice winograd_conv();
/// Whether it applies, and is expected to beat direct_conv().
bool winograd_pays(const Region& region, const Bindings& typical);

Choice conv_by_taps();
/// Likewise.
bool taps_pay(const Region& region, const Bindings& typical);

}  // namespace kiln::cpu
