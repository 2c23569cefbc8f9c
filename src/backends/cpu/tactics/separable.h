// A pointwise convolution and the depthwise one after it, as one kernel. The image between them, the widest
// of a mobile network's, then exists only as a few lines in cache.
#pragma once

#include "backends/cpu/tactics/tactic.h"
#include "passes/rewriter.h"

namespace kiln::cpu {

/// (x, depthwise filter, pointwise filter, bias[1, c, 1, 1]) {low, high, silu} and the depthwise
/// convolution's attributes. The pointwise result is biased, clamped and perhaps multiplied by its sigmoid.
extern const OpDef kSeparableConv;
extern const Tactic kSeparableConvTactic;

/// The weights must have been folded.
passes::Replacement fuse_separable_conv(passes::Rewriter& rw, const Node& node);

}  // namespace kiln::cpu
