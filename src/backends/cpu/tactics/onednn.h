#pragma once

#include "backends/cpu/tactics/tactic.h"

namespace kiln::cpu {

/// prepare() gives this flag to the products that are to run on oneDNN. Such a product reads the bytes of an
/// i8 left operand as unsigned.
inline constexpr const char* kOnOnednn = "onednn";

/// Whether oneDNN beats kiln's own kernels at a node whose second operand is weights. It does where the
/// processor multiplies bf16 or bytes itself, and for groups too narrow to fill a vector.
bool is_faster_on_onednn(const Node& node);

extern const Tactic kOnednnTactic;

}  // namespace kiln::cpu
