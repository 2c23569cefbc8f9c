// Where the values of steps are kept.
#pragma once

#include <array>

#include "backends/cpu/executor/steps.h"

namespace kiln::cpu {

/// The members that hold the position of an earlier step, or -1.
std::array<int*, 6> inputs_of(Step& step);

/// Without the steps that nothing needs, and with a slot or a direct store for the value of each other.
Steps with_storage(Steps result);

}  // namespace kiln::cpu
