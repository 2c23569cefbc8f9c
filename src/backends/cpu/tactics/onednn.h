#pragma once

#include "backends/cpu/tactics/tactic.h"

namespace kiln::cpu {

/// prepare() gives this flag to the products that are to run on oneDNN.
inline constexpr const char* kOnOnednn = "onednn";

/// Whether oneDNN beats kiln's own kernels at a product of floats and weights. It does where the
/// processor multiplies bf16 itself, and for groups too narrow to fill a vector.
bool is_faster_on_onednn(const Node& node);

extern const Tactic kOnednnTactic;

}  // namespace kiln::cpu
