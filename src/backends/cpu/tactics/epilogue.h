// The epilogue of a product or filter. Its first stages (a bias, a residual, a ReLU or its kin) are left to
// the kernel's registers, and the executor runs whatever remains on each tile while that is in cache.
#pragma once

#include <optional>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/simd/output.h"

namespace kiln::cpu {

/// Whether its two instructions are the anchor and a store of that.
bool only_stores(const Program& epilogue);

class Epilogue {
 public:
  /// `axes` has one axis of columns.
  Epilogue(const Program& program, const MatrixAxes& axes, const Bindings& typical);

 private:
  friend class BoundEpilogue;
  friend class StagePeeler;
  friend class TileWriter;
  // Each has two strides, for rows and columns.
  std::optional<Strided> bias_, addend_, slopes_, destination_;
  std::vector<f32> same_slopes_;  ///< where one slope serves all columns
  simd::Output limits_;
  Dim rows_, columns_;
  std::optional<CompiledProgram> rest_;
};

class BoundEpilogue {
 public:
  BoundEpilogue(const Epilogue& epilogue, const Bindings& sizes);

  i64 rows() const { return rows_; }
  double cycles() const;

 private:
  friend class TileWriter;
  const Epilogue* epilogue_;
  Array bias_, addend_, slopes_, destination_;
  i64 rows_, columns_;
  std::optional<BoundProgram> rest_;
};

/// One thread's state.
class TileWriter {
 public:
  TileWriter(const BoundEpilogue& epilogue, const Call& call);

  /// Where the sums of a part of the matrix go: to their destination if possible, and else densely to `tile`.
  simd::Output output(Range rows, Range columns, f32* tile) const;
  /// Does the rest, once they are there.
  void finish(Range rows, Range columns, const simd::Output& output);

 private:
  simd::Output whole_;
  std::optional<Executor> rest_;
};

}  // namespace kiln::cpu
