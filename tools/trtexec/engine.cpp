#include "engine.h"

#include <algorithm>
#include <set>

#include "common/routes.h"
#include "common/timing.h"
#include "kiln/file.h"
#include "kiln/plugin.h"
#include "kiln/refit.h"
#include "kiln/sparsity.h"
#include "log.h"
#include "shapes.h"

namespace kiln::trtexec {
namespace {

using tools::fail;

constexpr int kMostStreams = 64;
constexpr double kMebibyte = 1 << 20;

// Only a machine with no GPU at all falls back to the CPU.
std::string choose_device(const Settings& settings) {
  if (settings.cpu_only) return "cpu";
  try {
    return Device(fmt::format("cuda:{}", settings.device)).name();
  } catch (const NoDevice&) {
    if (settings.device > 0) throw;
    warn("There is no GPU; running on the CPU");
    return "cpu";
  }
}

DType choose_precision(const Settings& settings) {
  const DType permitted = settings.fp16 || settings.best ? DType::F16
                          : settings.bf16                ? DType::BF16
                                                         : DType::F32;
  if (!settings.strongly_typed) return permitted;
  if (permitted != DType::F32) warn("--stronglyTyped cancels the precision flags");
  return DType::F32;
}

// Sets the types in the network, and returns the layouts that are not plain.
std::map<std::string, IoFormat> apply_formats(Network& network,
                                              void (Network::*set)(const std::string&, DType),
                                              const std::vector<Format>& formats,
                                              const std::vector<PortInfo>& ports, std::string_view role) {
  if (formats.size() > 1 && formats.size() != ports.size()) {
    fail("--{0}IOFormats has {1} formats, but the model has {2} {0}s", role, formats.size(), ports.size());
  }
  std::map<std::string, IoFormat> layouts;
  for (std::size_t i = 0; i < ports.size() && !formats.empty(); ++i) {
    const Format& format = formats[formats.size() == 1 ? 0 : i];
    if (format.layout != IoFormat::Linear) layouts[ports[i].name] = format.layout;
    const DType dtype = format.dtype.value_or(ports[i].dtype);
    if (is_float(dtype) == is_float(ports[i].dtype)) {
      (network.*set)(ports[i].name, dtype);
    } else if (formats.size() == 1 && is_float(dtype)) {
      warn("{} '{}' stays {}, since its values must stay exact", role, ports[i].name,
           type_word(ports[i].dtype));
    } else {
      fail("{} '{}' is {} and cannot become {}", role, ports[i].name, type_word(ports[i].dtype),
           type_word(dtype));
    }
  }
  return layouts;
}

// The widest float type among those asked for that the flags permit.
std::optional<DType> float_type(const std::optional<std::string>& types, const Settings& settings) {
  std::optional<DType> widest;
  for (const std::string& type : split(types.value_or(""), '+')) {
    if (parse_choice(type, {"fp32", "fp16", "bf16", "int32", "int8"}) == "int32") continue;
    const bool flagged =
        (type == "fp16" && (settings.fp16 || settings.best)) || (type == "bf16" && settings.bf16);
    if (type == "fp32" || (flagged && !settings.strongly_typed)) {
      if (widest != DType::F32) widest = parse_precision(type);
    } else if (settings.precision_constraints == "obey") {
      fail("a layer must be {}, which is not permitted", type);
    }
  }
  return widest;
}

// The builder takes only the names of layers that simplification leaves, so an untuned build finds those.
std::vector<LayerPrecision> layer_precisions(const Settings& settings, const Network& network,
                                             BuilderConfig config) {
  if (settings.layer_precisions.empty() && settings.layer_output_types.empty()) return {};
  if (settings.precision_constraints == "none") {
    warn("--layerPrecisions and --layerOutputTypes have no effect without --precisionConstraints");
    return {};
  }
  config.level = 0;
  config.architectures.clear();
  config.timing_cache = nullptr;
  const Engine untuned = build(network, config);
  if (untuned.is_deferred())
    fail("layers cannot be given precisions in a model that is compiled at its first run");
  std::set<std::string> names;
  for (const LayerInfo& layer : untuned.layers()) names.insert(layer.origins.begin(), layer.origins.end());

  for (const Pairs& types : {settings.layer_precisions, settings.layer_output_types}) {
    for (const Pairs::Entry& entry : types.entries()) {
      if (std::ranges::any_of(names, [&](const std::string& name) { return entry.matches(name); })) continue;
      warn("No layer that runs matches '{}'", entry.name);
    }
  }
  std::vector<LayerPrecision> precisions;
  for (const std::string& name : names) {
    std::optional<DType> dtype = float_type(settings.layer_precisions.find(name), settings);
    // A layer has one type, and a narrow result is no reason to compute narrowly.
    if (float_type(settings.layer_output_types.find(name), settings) == DType::F32) dtype = DType::F32;
    if (dtype) precisions.push_back({name, *dtype});
  }
  return precisions;
}

// Null if the file is not to be written either.
std::shared_ptr<TimingCache> read_timing_cache(const Settings& settings) {
  if (settings.timing_cache_file.empty() || !settings.config.use_cache) return nullptr;
  auto cache = std::make_shared<TimingCache>();
  try {
    if (exists(settings.timing_cache_file)) cache->merge(as_text(read_file(settings.timing_cache_file)));
    return cache;
  } catch (const Error& error) {  // most likely TensorRT's, which is worth hours
    if (settings.error_on_cache_miss) throw;
    warn("{} is left as it is: {}", settings.timing_cache_file.string(), error.cause());
    return nullptr;
  }
}

Engine build_engine(const Settings& settings, BuilderConfig config) {
  const tools::Stopwatch stopwatch;
  Network network = Network::from_onnx(settings.onnx);
  config.io_formats =
      apply_formats(network, &Network::set_input_type, settings.input_formats, network.inputs(), "input");
  config.io_formats.merge(apply_formats(network, &Network::set_output_type, settings.output_formats,
                                        network.outputs(), "output"));
  if (settings.prune) warn("Pruned {} weight tensors to 2 in 4; the outputs change", prune_2_of_4(network));
  config.name = settings.onnx.stem().string();
  config.precision = choose_precision(settings);
  tools::apply_route(settings.route, config);
  config.profiles = build_profiles(settings, network.inputs());
  if (settings.cpu_only) config.architectures = {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"};
  config.layer_precisions = layer_precisions(settings, network, config);

  const std::size_t cached = config.timing_cache ? config.timing_cache->size() : 0;
  const Engine engine = tools::concerning(settings.onnx.string(), [&] { return build(network, config); });
  if (settings.error_on_cache_miss && config.timing_cache && config.timing_cache->size() > cached) {
    fail("{} lacks {} of the layers", settings.timing_cache_file.string(),
         config.timing_cache->size() - cached);
  }
  const Tensor bytes = settings.strip_weights ? serialize_without_weights(engine) : engine.serialize();
  info("Engine built in {:g} sec.", stopwatch.seconds());
  info("Created engine with size: {:g} MiB", static_cast<double>(bytes.bytes()) / kMebibyte);
  if (!settings.save_engine.empty()) write_file(settings.save_engine, as_text(bytes));
  if (settings.skip_inference || settings.cpu_only || settings.strip_weights) return engine;

  const tools::Stopwatch loading;
  const Engine loaded = load_bytes(as_text(bytes), config);
  info("Engine deserialized in {:g} sec.", loading.seconds());
  return loaded;
}

Engine load_engine(const Settings& settings, const BuilderConfig& config) {
  const tools::Stopwatch stopwatch;
  const Engine engine = load(settings.load_engine, config);
  // The library reads and deserialises in one step.
  info("Loaded engine with size: {:g} MiB", static_cast<double>(file_size(settings.load_engine)) / kMebibyte);
  info("Engine loaded in {:g} sec.", stopwatch.seconds());
  info("Engine deserialized in {:g} sec.", stopwatch.seconds());
  return engine;
}

Engine refit_as_asked(const Engine& engine, const Settings& settings) {
  if (settings.dump_refit) {
    for (const WeightInfo& weight : refittable_weights(engine)) {
      info("Refittable weight {}: {} {}", weight.name, type_word(weight.dtype), shape_text(weight.shape));
    }
  }
  if (settings.refit_from.empty() && !settings.time_refit) return engine;
  const Network model = Network::from_onnx(settings.refit_from.empty() ? settings.onnx : settings.refit_from);
  const tools::Stopwatch stopwatch;
  const Engine refitted = refit(engine, model);
  info("Engine refitted in {:g} ms.", stopwatch.seconds() * 1e3);
  return settings.refit_from.empty() ? engine : refitted;
}

}  // namespace

Engine obtain_engine(const Settings& settings) {
  for (const std::filesystem::path& library : settings.plugins) load_plugin_library(library);
  BuilderConfig config = settings.config;
  config.device = choose_device(settings);
  if (config.device != "cpu" && settings.aux_streams >= 0) {
    config.knobs["streams"] = std::to_string(std::min(*settings.aux_streams + 1, kMostStreams));
  }
  config.timing_cache = read_timing_cache(settings);
  const Engine engine =
      settings.onnx.empty() ? load_engine(settings, config) : build_engine(settings, config);
  if (config.timing_cache) write_file(settings.timing_cache_file, config.timing_cache->serialize());
  return refit_as_asked(engine, settings);
}

}  // namespace kiln::trtexec
