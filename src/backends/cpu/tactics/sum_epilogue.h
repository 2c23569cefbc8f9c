// The epilogue of a product whose sums lie in memory. For sums of bytes, the scaling, residual, activation
// and rounding are one pass in registers, and the executor runs whatever remains.
#pragma once

#include <optional>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/simd/requantize.h"

namespace kiln::cpu {

class SumEpilogue {
 public:
  /// `axes` has one axis of columns, of a static size.
  SumEpilogue(const Region& region, const MatrixAxes& axes, const Bindings& typical);

  /// Runs those rows on all threads. Their sums are dense, and are overwritten.
  using Bound = std::function<void(const Call& call, Range rows, void* sums)>;
  /// The result refers to this.
  Bound bind(const Bindings& sizes) const;

 private:
  friend class SumStagePeeler;
  struct Stage {
    simd::SumStage::Kind kind;
    std::vector<f32> factors, shifts;
    std::optional<Strided> array;
    DType array_type = DType::F32;
    f32 low = 0, high = 0;
  };

  i64 columns_;
  bool converts_ = false;  ///< whether the pass in registers runs at all
  std::vector<i32> excess_;
  std::vector<Stage> stages_;
  /// Either that pass stores the result, or the rest does.
  std::optional<Strided> destination_;
  DType destination_type_ = DType::F32;
  std::optional<CompiledProgram> rest_;
};

}  // namespace kiln::cpu
