#include "builder/calibration.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/log.h"
#include "builder/portable.h"
#include "builder/progress_relay.h"
#include "builder/samples.h"
#include "builder/settings_record.h"
#include "builder/trials.h"
#include "kiln/names.h"
#include "network/lowering/order.h"
#include "passes/calibration/probes.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace kiln::builder {
namespace {

using compiler::Phase;
using passes::CalibrationCache;
using runtime::EnginePtr;

/// For each source layer that is a product, the tensor that it reads: TensorRT keeps ranges by those.
std::map<std::string, std::string> product_inputs(const network::Network& network) {
  std::map<std::string, std::string> inputs;
  for (const network::Layer& layer : network.layers) {
    for (const std::string_view product : {"Conv", "ConvTranspose", "MatMul", "Gemm"}) {
      if (layer.op_type == product && !layer.inputs.empty())
        inputs[std::string(network::label_of(layer))] = layer.inputs[0];
    }
  }
  return inputs;
}

/// Gives a cache that has only tensors its lines for layers.
CalibrationCache read_cache(std::string_view text, const network::Network& network) {
  CalibrationCache cache = CalibrationCache::parse(text);
  if (!cache.layers.empty()) return cache;
  for (const auto& [layer, tensor] : product_inputs(network)) {
    if (cache.tensors.contains(tensor)) cache.layers[layer] = {cache.tensors.at(tensor)};
  }
  return cache;
}

CalibrationCache cache_of(passes::RangeTable ranges, RangeMethod method, const Graph& graph,
                          const network::Network& network) {
  CalibrationCache cache{method == RangeMethod::Entropy ? "TRT-100000-EntropyCalibration2"
                                                        : "TRT-100000-MinMaxCalibration"};
  const std::map<std::string, std::string> inputs = product_inputs(network);
  for (const passes::WeightedLayer& layer : passes::weighted_layers(graph)) {
    for (const std::string& source : layer.product->origin) {
      if (!inputs.contains(source) || !ranges.contains(layer.name)) continue;
      float& limit = cache.tensors[inputs.at(source)];
      limit = std::max(limit, ranges.at(layer.name).limit);
    }
  }
  cache.layers = std::move(ranges);
  return cache;
}

void require_valid(const QuantizationConfig& config, bool needs_ranges) {
  if (needs_ranges && config.samples.empty() && config.cache.empty()) {
    throw Error(fmt::format("{} needs the ranges of the model's tensors, and kiln does not invent them",
                            name_of(config.format)),
                "give sample inputs or a calibration cache; a model that is quantised already needs neither "
                "those nor this precision");
  }
  require(config.method != RangeMethod::Percentile || (config.percentile > 0 && config.percentile <= 100),
          "the percentile {} is not above 0 and at most 100", config.percentile);
  if (!config.max_error) return;
  require(*config.max_error >= 0, "the limit of the error is {}, not 0 or more", *config.max_error);
  require(!config.samples.empty(), "a limit of the error needs sample inputs to measure it on");
}

void require_fp8(const BuildSettings& settings, const Backend& at_hand) {
  const auto check = [](const Backend& backend) {
    if (backend.info().has_fp8) return;
    throw Error(fmt::format("{} has no FP8 arithmetic", backend.info().name),
                "use int8, or a GPU from sm_89 on");
  };
  for (const std::string& architecture : settings.architectures)
    check(*compiler::open_offline_backend(architecture));
  // For another card's engine the device at hand only calibrates, and runs the codes as floats.
  if (settings.architectures.empty()) check(at_hand);
}

/// None if the network can be lowered only for a run's inputs.
std::optional<Graph> simplified(const network::Network& network, const BuildSettings& settings) {
  try {
    return passes::simplify(network::lower(network, lower_options(settings)));
  } catch (const network::NeedsInputs& reason) {
    if (settings.quantization.samples.empty()) return std::nullopt;
    throw Error(fmt::format("this model cannot be calibrated, since {}", reason.cause()),
                "give its inputs' shapes and values, or a calibration cache and no samples");
  }
}

/// Runs the float graph on all samples, for the references and, unless a cache gives them, the ranges.
void run_samples(Trials& trials, const Graph& graph, const network::Network& network,
                 QuantizationConfig& config, bool measures_ranges) {
  const std::size_t outputs = graph.outputs().size();
  if (!measures_ranges) return trials.run_wide(graph, outputs, {});
  passes::Probes probes(graph, config, trials.count());
  trials.run_wide(probes.probed_graph(), outputs,
                  [&](std::span<const NamedTensor> found) { probes.record(found); });
  passes::RangeTable ranges = probes.ranges();
  require(!ranges.empty() || passes::weighted_layers(graph).empty(),
          "the samples give no layer anything to read");
  if (!ranges.empty()) config.cache = cache_of(std::move(ranges), config.method, graph, network).text();
}

void warn_of_wide_layers(const Graph& graph, const BuildSettings& settings) {
  passes::Narrowing narrowing = narrowing_of(settings);
  narrowing.stays_wide = [](const Node&) { return false; };
  narrowing.prune = narrowing.prune && !narrowing.needs_ranges();
  const std::size_t possible = passes::weighted_layers(graph).size();
  const std::size_t narrowed = passes::narrowed_layers(graph, narrowing).size();
  if (narrowing.needs_ranges() && narrowed == 0 && possible > 0) {
    throw Error("the calibration cache has a range for none of the model's layers",
                "the cache is of another model; calibrate again");
  }
  if (narrowed == 0) {
    log(LogLevel::Warning, "the model has no float layer that kiln can quantise or prune in this way");
  } else if (narrowing.needs_ranges() && narrowed < possible) {
    log(LogLevel::Warning, "{} of {} layers have no range, and stay wide", possible - narrowed, possible);
  }
}

/// A build that chooses its device says so, and once is enough.
BuildSettings with_named_device(BuildSettings settings) {
  if (settings.device == "auto") settings.device = compiler::backend_name(settings.device);
  return settings;
}

struct Attempt {
  EnginePtr engine;
  double error = 0;
};

/// Keeps the fewest layers wide, the most sensitive first, with which a build meets the limit.
Attempt within_limit(const network::Network& network, const Graph& graph, const BuildSettings& settings,
                     const Trials& trials, const Phase& parent) {
  const double limit = *settings.quantization.max_error;
  const std::vector<passes::WeightedLayer> layers = trials.by_sensitivity(graph, narrowing_of(settings));
  Phase phase(parent, "keep layers wide", std::bit_width(layers.size()) + 1);
  const auto attempt = [&](std::size_t count) {
    BuildSettings wider = with_named_device(settings);
    for (const passes::WeightedLayer& layer : std::span(layers).first(count))
      wider.layer_types.insert(wider.layer_types.begin(),
                               {layer.product->origin.at(0), settings.precision, true});
    const EnginePtr engine = build_engine(network, wider);
    const double error = trials.error_of(engine);
    log(LogLevel::Debug, "with {} layers wide the error is {:.3g}", count, error);
    phase.step();
    return Attempt{engine, error};
  };
  std::size_t too_few = 0, enough = layers.size();
  std::optional<Attempt> best;
  while (enough - too_few > 1) {
    const std::size_t count = (too_few + enough) / 2;
    Attempt tried = attempt(count);
    (tried.error <= limit ? enough : too_few) = count;
    if (tried.error <= limit) best = std::move(tried);
  }
  if (!best) best = attempt(enough);
  if (best->error > limit) {
    throw Error(fmt::format("the limit of {:g} cannot be met: with no layer quantised the error is {:.3g}",
                            limit, best->error),
                "raise the limit, or build in fp32");
  }
  std::vector<std::string> names;
  for (const passes::WeightedLayer& layer : std::span(layers).first(enough)) names.push_back(layer.name);
  log(LogLevel::Info, "{} of {} layers stay wide to meet the limit: {}", enough, layers.size(),
      fmt::to_string(fmt::join(names, ", ")));
  return *best;
}

Attempt calibrated(const network::Network& network, const Graph& graph, BuildSettings settings, Trials trials,
                   const Phase& parent) {
  QuantizationConfig& config = settings.quantization;
  run_samples(trials, graph, network, config,
              passes::Narrowing{config.format}.needs_ranges() && config.cache.empty());
  warn_of_wide_layers(graph, settings);
  Attempt result{build_engine(network, settings)};
  result.error = trials.error_of(result.engine);
  if (config.max_error && result.error > *config.max_error) {
    result.engine.reset();
    result = within_limit(network, graph, settings, trials, parent);
  }
  constexpr double kLargeError = 0.1;
  const bool is_surprise = !config.max_error && result.error > kLargeError;
  log(is_surprise ? LogLevel::Warning : LogLevel::Info,
      "on the samples, the largest relative error of an output is {:.3g}{}", result.error,
      is_surprise ? "; a limit on it (--max-error) would keep the most sensitive layers wide" : "");
  return result;
}

/// Samples may be smaller than what the engine is for, as crops of pictures are. An untuned engine without
/// its limits then stands in for it. None if the samples do not fit that either.
std::optional<Attempt> calibrated_at_any_shape(const network::Network& network, BuildSettings settings,
                                               const compiler::BackendPtr& backend, const Phase& parent) {
  for (Profile& profile : settings.profiles) profile.shapes.clear();
  settings.tuning = {.level = 0, .use_disk_cache = settings.tuning.use_disk_cache};
  settings.architectures.clear();
  settings = with_named_device(std::move(settings));
  std::optional<Graph> graph;
  std::vector<Sample> runs;
  try {
    graph = passes::simplify(network::lower(network, lower_options(settings)));
    runs = runs_of(settings.quantization.samples, *graph, settings.profiles);
  } catch (const Error&) {
    return std::nullopt;
  }
  return calibrated(network, *graph, settings, Trials(std::move(runs), settings, backend, parent), parent);
}

std::string error_text(double error) { return fmt::format("{:.4g}", error); }

}  // namespace

std::optional<Quantization> quantization_named(std::string_view name) {
  using enum Quantization;
  for (const Quantization format : {Int8, Fp8, Int8Weights, Int4Weights}) {
    if (name == name_of(format)) return format;
  }
  return std::nullopt;
}

passes::Narrowing narrowing_of(const GraphSettings& settings) {
  const QuantizationConfig& config = settings.quantization;
  std::vector<std::string> patterns = settings.keep_wide;
  for (const LayerType& layer : settings.layer_types) patterns.push_back(layer.pattern);
  const auto stays_wide = [patterns](const Node& product) {
    return std::ranges::any_of(
        patterns, [&](const std::string& pattern) { return passes::matches(pattern, product.origin); });
  };
  return {config.format, config.prune,
          config.cache.empty() ? passes::RangeTable() : CalibrationCache::parse(config.cache).layers,
          stays_wide};
}

EnginePtr build_narrowed_engine(const network::Network& network, BuildSettings settings) {
  QuantizationConfig& config = settings.quantization;
  const bool needs_ranges = passes::Narrowing{config.format}.needs_ranges();
  require_valid(config, needs_ranges);
  config.cache = needs_ranges && !config.cache.empty() ? read_cache(config.cache, network).text() : "";
  const compiler::BackendPtr backend = compiler::open_backend(settings.device, settings.knobs);
  if (config.format == Quantization::Fp8) require_fp8(settings, *backend);

  const std::optional<Graph> graph = simplified(network, settings);
  if (config.samples.empty()) {
    if (graph) warn_of_wide_layers(*graph, settings);
    return build_engine(network, settings);
  }

  ProgressRelay relay(settings.progress);
  const Phase phase(relay.monitor(), "calibrate", 0);
  std::vector<Sample> runs;
  try {
    runs = runs_of(config.samples, *graph, settings.profiles);
  } catch (const Error&) {
    const std::optional<Attempt> sibling = calibrated_at_any_shape(network, settings, backend, phase);
    if (!sibling) throw;
    const GraphSettings found = recorded_graph_settings(sibling->engine->contents());
    config.cache = found.quantization.cache;
    settings.layer_types = found.layer_types;
    settings.notes[kMeasuredError] = error_text(sibling->error);
    return build_engine(network, settings);
  }
  Attempt result =
      calibrated(network, *graph, settings, Trials(std::move(runs), settings, backend, phase), phase);
  runtime::EngineContents contents = std::exchange(result.engine, nullptr)->contents();
  contents.settings[kMeasuredError] = error_text(result.error);
  const auto make = contents.graph ? engine_of_graph : engine_of_network;
  return make(std::move(contents), backend, settings, phase);
}

}  // namespace kiln::builder
