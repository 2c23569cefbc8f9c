// How a program's accesses look to a vector of consecutive indices.
#pragma once

#include "backends/cuda/codegen/program_code.h"

namespace kiln::cuda {

/// A Load or Store for all lanes, as runs of neighbouring lanes that one instruction serves.
struct VectorAccess {
  int run = 1;
  bool uniform = false;  ///< a run's lanes share one element; otherwise theirs are consecutive and aligned
  // Lane `r` of run number `h` is lane h * run + r of the vector.
  Dim h, r;
  Dim offset;  ///< of the run's first lane
  Shape conditions;
  bool conditions_vary = false;  ///< within a run

  int elements() const { return uniform ? 1 : run; }
};

class VectorPlan {
 public:
  VectorPlan(const Program& program, const CodeOptions& options);

  int axis() const { return axis_; }
  /// The index along the axis is width * q() + lane().
  const Dim& q() const { return q_; }
  const Dim& lane() const { return lane_; }
  /// An instruction's expression and conditions in those terms; for an access, see access().
  const Dim& expression(int instruction) const { return in_lane_[instruction].expression; }
  /// With the condition that the lane is not past the end, if `with_tail`.
  Shape conditions(int instruction, bool with_tail) const;
  bool has_tail() const { return has_tail_; }

  const VectorAccess& access(int instruction) const { return accesses_[instruction]; }
  /// The Lookups whose symbols an instruction uses.
  const std::vector<int>& lookups_of(int instruction) const { return lookups_[instruction]; }
  /// What was assumed of sizes.
  Dim guard() const;
  VectorUse use() const;

 private:
  /// A size that is assumed to be a multiple.
  using Assumptions = std::vector<std::pair<Dim, int>>;

  struct InLane {
    Dim expression;
    Shape conditions;
  };

  InLane in_lane(const Instruction& instruction);
  bool is_multiple(const Dim& value, int factor, Assumptions& assumed) const;
  Dim without_lane_in_atoms(const Dim& value, const Dim& r, int run, Assumptions& assumed) const;
  bool is_uniform_condition(const Dim& condition, const Dim& r, int run, Assumptions& assumed) const;
  std::optional<VectorAccess> try_run(const Instruction& access, int run);
  VectorAccess plan_access(const Instruction& access, int longest_run);
  int steady_run(int instruction, int longest_run) const;

  const Program& program_;
  const CodeOptions& options_;
  int axis_;
  Dim q_, lane_;
  bool has_tail_ = false;
  Assumptions assumed_;
  std::vector<InLane> in_lane_;
  std::vector<VectorAccess> accesses_;
  std::vector<std::vector<int>> lookups_;
  std::vector<int>
      steady_runs_;  ///< by instruction: the length of the runs within which its value is the same
};

}  // namespace kiln::cuda
