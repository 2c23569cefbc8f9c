// The text of a program's arithmetic. The value of instruction i is the variable v<i>.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/program.h"

namespace kiln::cuda {

enum class Accuracy : u8 {
  Loose,   ///< the value is bound for a 16-bit float or 8-bit codes, so the hardware's approximations will do
  Normal,  ///< that of the type
  Exact,   ///< it is rounded or compared, so products and sums are not even fused
};

/// By instruction.
std::vector<Accuracy> needed_accuracy(const Program& program);

/// The types that kernels/codes.cuh converts.
constexpr bool is_code(DType dtype) {
  return dtype == DType::I8 || dtype == DType::U8 || dtype == DType::F8E4M3;
}

/// x, if the instruction is a cast that gives the value of its 8-bit type that is nearest to the float x.
std::optional<int> saturated_source(const Program& program, int instruction);

/// The expression of a Scalar instruction other than a bitcast.
std::string scalar_expression(const Program& program, int instruction, Accuracy accuracy);

/// By instruction: whether it is a cast of a float, a min or a max whose i64 value only ends in Lookups.
/// Those clamp it anyway, so it may saturate at 32 bits.
std::vector<bool> only_looked_up(const Program& program);
/// The i32 expression of such an instruction.
std::string saturated_expression(const Instruction& instruction);

std::string constant_expression(const Tensor& scalar);

}  // namespace kiln::cuda
