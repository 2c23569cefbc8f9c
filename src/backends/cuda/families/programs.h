// Making new programs from a region's.
#pragma once

#include <functional>

#include "compiler/region.h"

namespace kiln::cuda {

/// Adds an instruction, and gives its position.
int add_instruction(Program& program, Instruction instruction);
int add_scalar(Program& program, ScalarOp op, DType dtype, std::vector<int> args);
/// Adds the code of a program over the same shape, and gives the position of its result.
int add_program(Program& program, const Program& other);

/// A copy of an epilogue, in which `replace` adds the code that stands for the anchor and gives its position.
Program with_anchor_replaced(const Program& epilogue,
                             const std::function<int(Program&, const Instruction& anchor)>& replace);

/// The same result where `conditions` hold. Elsewhere nothing is read, and the result is `fill`.
Program padded(Program program, Shape conditions, const Tensor& fill);

/// For a family without an epilogue: makes a program over the shape of one of the anchor's results store its
/// own result there.
Program storing(Program program, const Region& region, int result = 0);
/// Stores what the kernel gives it as that result.
Program result_writer(const Region& region, int result = 0);

/// The lanes that make 16 bytes of the program's stores, or else of the loads that change along `axis`.
int full_width(const Program& program, int axis);

}  // namespace kiln::cuda
