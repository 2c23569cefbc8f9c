// Following an epilogue from its anchor, to find the stages that a kernel can do in registers.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/executor/loop_nest.h"

namespace kiln::cpu {

class EpilogueWalk {
 public:
  /// `axes` has one axis of columns. Both must outlive this.
  EpilogueWalk(const Program& program, const MatrixAxes& axes);

  /// The matrix with contiguous rows that a Load or Store reaches: two strides, for rows and columns.
  std::optional<Strided> rows_of(const Instruction& access) const;

 protected:
  struct Slopes {
    const Instruction* slope;
    int select;
  };

  std::vector<int> users_of(int value) const;
  /// If `user` applies `op` to the value, its other operand.
  const Instruction* partner(int user, ScalarOp op) const;
  static std::optional<f32> number_of(const Instruction* instruction);
  /// If the value is read only by select(less(x, 0), x * slope, x).
  std::optional<Slopes> slopes() const;
  /// What remains of the program, with the value as its anchor.
  Program rest() const;

  const Program& program_;
  const MatrixAxes& axes_;
  int value_;  ///< the instruction that has been reached; past the last if there is no anchor
};

}  // namespace kiln::cpu
