// Which of a program's instructions depend on which.
#pragma once

#include <functional>
#include <vector>

#include "compiler/program.h"

namespace kiln {

using InstructionTest = std::function<bool(const Instruction&)>;

/// For each instruction, whether it is `marked` or depends on one that is, as an argument or through a
/// Lookup's symbol.
std::vector<bool> dependents_of(const Program& program, const InstructionTest& marked);

/// Whether a Lookup is among those, so that they decide some place.
bool looks_up_by(const Program& program, const InstructionTest& marked);

}  // namespace kiln
