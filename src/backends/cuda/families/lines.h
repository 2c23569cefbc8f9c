// The host side of kernels/lines.cuh.
#pragma once

#include "backends/cuda/families/call_builder.h"

namespace kiln::cuda {

/// The statistic of a line, as kernels/statistics.cuh numbers them.
struct Statistic {
  enum class Rescaling : u8 { Softmax, Normalize, CenterAndNormalize };

  static Statistic fold(ScalarOp combiner);
  static Statistic rescaling(Rescaling kind, bool loose) { return {false, static_cast<int>(kind), loose}; }

  bool folds;
  int kind;
  bool loose = false;
};

/// An operand seen as lines along some of its axes.
struct Lines {
  Lines(const Problem& problem, const Program& operand, const Extents& axes);

  /// Each in the operand's order in memory.
  Extents across, along;
  Program operand;  ///< over [line, position]
  /// Memory runs across the lines; then this many lines lie side by side.
  bool columns = false;
  i64 adjacent_lines = 1;
  i64 typical_count = 0, typical_length = 0;

  const Dim& count() const { return operand.shape[0]; }
  const Dim& length() const { return operand.shape[1]; }
};

/// How threads share the lines.
struct Teams {
  bool columns = false;
  int width = 1;
  int vectors = 1;  ///< in a thread's batch
  int size = 1;
  int threads = 256;

  /// Teams for kernels that loop along a line, large enough to fill the device. With `split`, parts help them
  /// to.
  static Teams streaming(const CallBuilder& builder, const Problem& problem, const Lines& lines, bool split);

  int batch_length() const { return vectors * size * (columns ? 1 : width); }
  int lines_in_block() const { return threads / size * (columns ? width : 1); }
};

/// The greatest useful vector width for the operand.
int line_width(const CallBuilder& builder, const Lines& lines);

/// Adds calls that share their teams and parts.
class LineCalls {
 public:
  LineCalls(CallBuilder& builder, const Problem& problem, const Lines& lines, Statistic statistic,
            Teams teams, bool split);

  /// Prints a program over [line, position] or [line].
  ProgramCode print(const Program& program) const;
  /// The sizes follow the programs' Args.
  KernelCall& add(std::string header, std::string function, const std::vector<ProgramCode>& programs);
  /// Leaves the statistics of each part in the workspace.
  void add_gather_parts();
  /// A kernel that has one team for each line, and takes those statistics.
  void add_on_parts(std::string function, const std::vector<ProgramCode>& programs);
  /// Too many for every block to merge them for itself.
  bool has_many_parts() const { return problem_.typical_value(parts_) > 2 * teams_.size; }
  /// For that many passes over the data, each a launch.
  double estimate(int passes) const;

 private:
  CallBuilder& builder_;
  const Problem& problem_;
  const Lines& lines_;
  Statistic statistic_;
  Teams teams_;
  Dim blocks_, parts_ = 1;
};

/// Whether there are too few lines for teams alone to fill the device.
bool worth_splitting(const Problem& problem, const Lines& lines);

/// Folds `operand` along `axes`. The epilogue has the operand's rank, with those axes of size 1.
std::vector<Proposal> propose_reduction(const Problem& problem, const Program& operand, const Extents& axes,
                                        ScalarOp combiner, const Program& epilogue, bool plain);

}  // namespace kiln::cuda
