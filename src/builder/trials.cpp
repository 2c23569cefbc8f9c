#include "builder/trials.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "builder/samples.h"
#include "passes/passes.h"

namespace kiln::builder {
namespace {

/// Later runs only calibrate.
constexpr std::size_t kMostReferenceBytes = std::size_t{1} << 30;
/// Each layer is tried on so many runs.
constexpr std::size_t kRankingRuns = 2;

struct Distance {
  double error = 0, norm = 0;  ///< both squared

  void add(const Tensor& got, const Tensor& wanted) {
    if (got.shape() != wanted.shape()) {
      error = HUGE_VAL;
      return;
    }
    const Tensor a = got.converted(DType::F32), b = wanted.converted(DType::F32);
    for (i64 i = 0; i < a.size(); ++i) {
      const double x = a.elements<float>()[i], y = b.elements<float>()[i];
      if (!std::isfinite(y)) continue;
      error += std::isfinite(x) ? (x - y) * (x - y) : HUGE_VAL;
      norm += y * y;
    }
  }
  double relative() const { return error == 0 ? 0 : std::sqrt(error / norm); }
};

}  // namespace

Trials::Trials(std::vector<Sample> runs, const BuildSettings& settings, compiler::BackendPtr backend,
               const compiler::Phase& parent)
    : runs_(std::move(runs)), settings_(settings), backend_(std::move(backend)), parent_(parent) {}

runtime::EnginePtr Trials::untuned_engine(const Graph& graph) const {
  // TF32's own error is too small to matter, unless a limit is as small.
  const bool tf32 = settings_.tf32 && settings_.quantization.max_error.value_or(1) >= 0.01;
  runtime::EngineContents contents{.profiles = settings_.profiles};
  contents.graph =
      std::make_shared<Graph>(passes::fold_weights(passes::assign_precision(graph, {.tf32 = tf32})));
  compiler::TuneSettings tuning{.level = 0, .use_disk_cache = settings_.tuning.use_disk_cache};
  return std::make_shared<runtime::Engine>(std::move(contents), backend_, tuning, parent_);
}

void Trials::run_wide(const Graph& graph, std::size_t model_outputs, const Recorder& record) {
  runtime::Context context(untuned_engine(graph));
  compiler::Phase phase(parent_, "run the samples", count());
  std::size_t bytes = 0;
  for (const Sample& run : runs_) {
    if (!record && bytes > kMostReferenceBytes) break;
    try {
      std::vector<NamedTensor> outputs = context.run(run);
      if (record) record(std::span(outputs).subspan(model_outputs));
      outputs.resize(model_outputs);
      if (bytes <= kMostReferenceBytes) references_.push_back(outputs);
      for (const NamedTensor& output : outputs) bytes += output.tensor.bytes();
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {
      throw Error(fmt::format("on the sample inputs, {}", error.cause()), error.remedy());
    }
    phase.step();
  }
}

double Trials::error_of(runtime::Context& context, std::size_t runs, const Sample& further_inputs) const {
  std::vector<Distance> distances(references_[0].size());
  for (std::size_t run = 0; run < std::min(runs, references_.size()); ++run) {
    Sample inputs = converted_for(context.engine().inputs(), runs_[run]);
    inputs.insert(further_inputs.begin(), further_inputs.end());
    const std::vector<NamedTensor> outputs = context.run(inputs);
    for (std::size_t i = 0; i < distances.size(); ++i)
      distances[i].add(outputs[i].tensor, references_[run][i].tensor);
  }
  // Indices and labels are either right or anything at all, so they count only where nothing else does.
  const auto is_real = [](const NamedTensor& output) { return is_float(output.tensor.dtype()); };
  const bool any_real = std::ranges::any_of(references_[0], is_real);
  double largest = 0;
  for (std::size_t i = 0; i < distances.size(); ++i) {
    if (is_real(references_[0][i]) || !any_real) largest = std::max(largest, distances[i].relative());
  }
  return largest;
}

double Trials::error_of(const runtime::EnginePtr& engine) const {
  runtime::Context context(engine);
  return error_of(context, runs_.size(), {});
}

std::vector<passes::WeightedLayer> Trials::by_sensitivity(const Graph& graph,
                                                          const passes::Narrowing& narrowing) const {
  std::vector<passes::WeightedLayer> layers = passes::narrowed_layers(graph, narrowing);
  if (layers.size() < 2) return layers;
  runtime::Context context(untuned_engine(passes::with_switched_layers(graph, narrowing)));
  compiler::Phase phase(parent_, "rank the layers", std::ssize(layers));
  std::map<const Node*, double> errors;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Tensor switches = Tensor::zeros(DType::Bool, {std::ssize(layers)});
    switches.elements<bool>()[i] = true;
    errors[layers[i].product] = error_of(context, kRankingRuns, {{passes::kSwitches, switches}});
    phase.step();
  }
  std::ranges::stable_sort(layers, std::greater(), [&](const auto& layer) { return errors[layer.product]; });
  return layers;
}

}  // namespace kiln::builder
