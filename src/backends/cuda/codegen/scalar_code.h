// The text of a program's arithmetic. The value of instruction i is the variable v<i>.
#pragma once

#include <string>
#include <vector>

#include "compiler/program.h"

namespace kiln::cuda {

enum class Accuracy : u8 {
  Loose,   ///< the value is bound for a 16-bit float, so the hardware's approximations will do
  Normal,  ///< that of the type
  Exact,   ///< it is rounded or compared, so products and sums are not even fused
};

/// By instruction.
std::vector<Accuracy> needed_accuracy(const Program& program);

/// The expression of a Scalar instruction other than a bitcast.
std::string scalar_expression(const Program& program, int instruction, Accuracy accuracy);
std::string constant_expression(const Tensor& scalar);

constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

}  // namespace kiln::cuda
