// Rewrites that suit a graph to the CPU's kernels. Each has a quick test of whether it applies to a node.
#pragma once

#include "passes/rewriter.h"

namespace kiln::cpu {

/// A group norm: a norm over the last axes of an image whose channels have been reshaped into groups. After a
/// convolution, also an instance norm, or either of them on a signal.
bool normalizes_groups(const Node& node);
/// Sums over each channel first. Where channels are last, a group is only a few floats of each pixel.
passes::Replacement sum_groups_by_channel(passes::Rewriter& rw, const Node& node);

/// A convolution with a few filters for each single channel, or the transpose that interleaves the results of
/// any number. A depthwise transposed convolution is defined as the latter.
bool multiplies_channels(const Node& node);
/// Makes it depthwise, over copies of the channels. A product for each group would leave its vectors empty.
passes::Replacement filter_copied_channels(passes::Rewriter& rw, const Node& node);

/// A pool over two axes whose windows are large and overlap, as in spatial pyramids.
bool pools_overlapping_squares(const Node& node);
/// Pools one axis and then the other, which takes far fewer taps.
passes::Replacement pool_each_axis(passes::Rewriter& rw, const Node& node);

/// A large concat, of which some part is made by gathering.
bool joins_gathered_parts(const Node& node);
/// Gives those parts kernels of their own. The executor would otherwise compute every part for all elements.
passes::Replacement separate_gathered_parts(passes::Rewriter& rw, const Node& node);

}  // namespace kiln::cpu
