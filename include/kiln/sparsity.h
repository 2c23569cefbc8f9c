#pragma once

#include "kiln/network.h"

namespace kiln {

/// A copy in which, of every four elements along `axis`, the last two are zero, whatever their size.
Tensor pruned_2_of_4(const Tensor& weight, int axis);

/// Prunes the float weights of convolutions and matrix products along the axis that is summed, and returns
/// their number. This serves to measure speed: it ruins accuracy.
int prune_2_of_4(Network& network);

}  // namespace kiln
