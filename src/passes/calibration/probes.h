// Measuring the tensors that layers read. The device reduces them, so only a few numbers come back.
#pragma once

#include <span>

#include "kiln/info.h"
#include "kiln/quantization.h"
#include "passes/calibration/layers.h"
#include "passes/calibration/ranges.h"

namespace kiln::passes {

class Probes {
 public:
  /// For the weighted layers of a simplified graph, which must outlive this.
  Probes(const Graph& graph, const QuantizationConfig& config, i64 runs);

  /// The graph with further outputs after its own.
  Graph probed_graph() const;
  /// Takes those outputs of one run. Throws an Error if a tensor held NaN or infinity.
  void record(std::span<const NamedTensor> outputs);
  /// Leaves out the tensors that were always empty.
  RangeTable ranges() const;

 private:
  struct Probe {
    std::string name;
    Value value;
    std::vector<float> largest;  ///< by channel
    std::vector<double> sums;    ///< by channel
    double count = 0;            ///< of each channel's elements
    std::vector<float> picked;   ///< a sample of the elements, for the methods that need one
  };

  bool picks() const { return method_ != RangeMethod::MinMax; }

  const Graph& graph_;
  RangeMethod method_;
  double percentile_;
  i64 picks_per_run_;
  std::vector<Probe> probes_;
};

}  // namespace kiln::passes
