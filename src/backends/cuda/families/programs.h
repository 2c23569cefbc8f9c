// Making new programs from a region's.
#pragma once

#include "compiler/program.h"

namespace kiln::cuda {

/// Adds an instruction, and gives its position.
int add_instruction(Program& program, Instruction instruction);
/// Adds the code of a program over the same shape, and gives the position of its result.
int add_program(Program& program, const Program& other);

/// The same result where `conditions` hold. Elsewhere nothing is read, and the result is `fill`.
Program padded(Program program, Shape conditions, const Tensor& fill);

/// The lanes that make 16 bytes of the program's stores, or else of the loads that change along `axis`.
int full_width(const Program& program, int axis);

}  // namespace kiln::cuda
