// Putting together calls of kernels that work through generated programs.
#pragma once

#include "backends/cuda/codegen/program_code.h"
#include "backends/cuda/family.h"

namespace kiln::cuda {

/// Builds one variant of a proposal, and gathers the guards of its programs.
class CallBuilder {
 public:
  /// What a variant assumes of symbolic sizes; each assumes less than the one before.
  enum class Variant : u8 { Aligned, Narrow, Wide };

  CallBuilder(const Problem& problem, Variant variant) : problem_(problem), variant_(variant) {}

  bool wide() const { return variant_ == Variant::Wide; }

  /// For a kernel that never numbers all the elements of a program's shape.
  void limit_only_extents() { numbers_elements_ = false; }
  ProgramCode print(const Program& program, int axis, int width) const;
  /// The greatest width, up to `width`, at which the program's widest store, or else load, is one access, and
  /// its code is not needlessly long.
  int useful_width(const Program& program, int axis, int width) const;

  /// Starts a call. The programs follow its settings as template arguments, and their Args are its first
  /// parameters.
  KernelCall& add_call(std::string header, std::string function, const std::vector<Setting>& members,
                       const std::vector<ProgramCode>& programs);

  Argument index(Dim value) const { return arg::index(std::move(value), wide()); }
  /// A device::DivisorOf<Index>.
  Argument divisor(Dim value) const { return arg::divisor(std::move(value), wide()); }
  void assume(const Dim& condition);

  Proposal proposal;

 private:
  CodeOptions options(int axis, int width) const;

  const Problem& problem_;
  Variant variant_;
  bool numbers_elements_ = true;
};

/// The variants of a kernel that differ in what they assume: only one if sizes are static. If `plain`, the
/// last has no guard and is the region's plain candidate. Otherwise none has 64-bit indices.
std::vector<Proposal> propose_variants(const Problem& problem, bool plain,
                                       const std::function<void(CallBuilder&)>& build);

/// Leaves out those whose names are there already.
void append(std::vector<Proposal>& proposals, std::vector<Proposal> more);

/// The least power of two that is at least `count`, kept within the limits.
int power_of_two_for(i64 count, int least, int most);

}  // namespace kiln::cuda
