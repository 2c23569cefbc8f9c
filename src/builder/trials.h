// Running graphs and engines on the samples, and comparing them with the float model.
#pragma once

#include <functional>
#include <span>

#include "builder/build.h"
#include "passes/calibration/narrow_layers.h"
#include "runtime/context.h"

namespace kiln::builder {

class Trials {
 public:
  /// The settings and the phase must outlive this.
  Trials(std::vector<Sample> runs, const BuildSettings& settings, compiler::BackendPtr backend,
         const compiler::Phase& parent);

  i64 count() const { return std::ssize(runs_); }

  using Recorder = std::function<void(std::span<const NamedTensor> probes)>;
  /// Comes first. Runs a simplified graph in its own types, and keeps the results as the references. Outputs
  /// after the model's go to `record`.
  void run_wide(const Graph& graph, std::size_t model_outputs, const Recorder& record);

  /// The largest relative error of a float output.
  double error_of(const runtime::EnginePtr& engine) const;

  /// The layers that narrow, by falling error when each does so alone.
  std::vector<passes::WeightedLayer> by_sensitivity(const Graph& graph,
                                                    const passes::Narrowing& narrowing) const;

 private:
  runtime::EnginePtr untuned_engine(const Graph& graph) const;
  double error_of(runtime::Context& context, std::size_t runs, const Sample& further_inputs) const;

  std::vector<Sample> runs_;
  const BuildSettings& settings_;
  compiler::BackendPtr backend_;
  const compiler::Phase& parent_;
  std::vector<std::vector<NamedTensor>> references_;  ///< of the first runs
};

}  // namespace kiln::builder
