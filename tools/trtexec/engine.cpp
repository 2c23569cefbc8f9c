#include "engine.h"

#include <algorithm>
#include <cstdlib>

#include "common/remote_tuning.h"
#include "common/routes.h"
#include "common/tensor_files.h"
#include "common/timing.h"
#include "kiln/file.h"
#include "kiln/plugin.h"
#include "kiln/refit.h"
#include "kiln/sparsity.h"
#include "layers.h"
#include "log.h"
#include "quantization.h"
#include "shapes.h"

namespace kiln::trtexec {
namespace {

using tools::fail;

constexpr double kMebibyte = 1 << 20;

// Only a machine with no GPU at all falls back to the CPU.
std::string choose_device(const Settings& settings) {
  if (settings.remote) return settings.device_request();
  if (settings.cpu_only) return "cpu";
  try {
    return Device(fmt::format("cuda:{}", settings.device)).name();
  } catch (const NoDevice&) {
    if (settings.device > 0) throw;
    warn("There is no GPU; running on the CPU");
    for (const std::string& flag : settings.gpu_flags) warn("{} has no effect on the CPU", flag);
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

Network read_model(const std::filesystem::path& path, const Settings& settings) {
  Network network = Network::from_onnx(path);
  tools::require_writable(settings.files_written(), network.source_files());
  return network;
}

// Only a kernel that is compiled is written out, so the cache must give none.
void dump_kernels(const Settings& settings, BuilderConfig& config) {
  const std::filesystem::path& stem =
      settings.save_engine.empty() ? settings.onnx.stem() : settings.save_engine;
  const std::string folder = stem.string() + ".kernels";
  setenv("KILN_DUMP", folder.c_str(), 1);
  config.use_cache = false;
  info("The graphs and any generated kernels go to {}", folder);
}

Engine build_network(const Settings& settings, BuilderConfig config) {
  Network network = read_model(settings.onnx, settings);
  if (settings.plugins_override) info("Plugins override {} layers", network.override_with_plugins());
  config.io_formats =
      apply_formats(network, &Network::set_input_type, settings.input_formats, network.inputs(), "input");
  config.io_formats.merge(apply_formats(network, &Network::set_output_type, settings.output_formats,
                                        network.outputs(), "output"));
  if (settings.prune) warn("Pruned {} weight tensors to 2 in 4; the outputs change", prune_2_of_4(network));
  config.name = settings.onnx.stem().string();
  config.precision = choose_precision(settings);
  config.quantization = choose_quantization(settings, network);
  tools::apply_route(settings.route, config);
  config.profiles = build_profiles(settings, network.inputs());
  if (settings.cpu_only && !settings.remote)
    config.architectures = {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"};

  BuilderConfig here = settings.remote ? tools::for_the_near_end(config) : config;
  here.layer_precisions = layer_precisions(settings, network, here);
  if (settings.mark_unfused)
    std::ranges::copy(unfused_tensors(network, here), back_inserter(here.extra_outputs));
  if (settings.dump_kernels) dump_kernels(settings, here);
  const Engine engine = tools::concerning(settings.onnx.string(), [&] { return build(network, here); });
  return settings.remote ? tools::tune_on(*settings.remote, engine, config) : engine;
}

// How a run launches and waits is no part of the engine, which would record these knobs if it were built
// with them.
DeviceConfig for_running(DeviceConfig config, const Settings& settings) {
  if (config.device == "cpu") return config;
  config.knobs["graph"] = settings.cuda_graph ? "1" : "0";
  config.knobs["spin_wait"] = settings.spin_wait ? "1" : "0";
  return config;
}

Engine build_engine(const Settings& settings, BuilderConfig config) {
  const tools::Stopwatch stopwatch;
  const std::size_t cached = config.timing_cache ? config.timing_cache->size() : 0;
  std::optional<Engine> engine = build_network(settings, config);
  if (settings.error_on_cache_miss && config.timing_cache && config.timing_cache->size() > cached) {
    fail("{} lacks {} of the layers", settings.timing_cache_file.string(),
         config.timing_cache->size() - cached);
  }
  Tensor bytes = settings.strip_weights ? serialize_without_weights(*engine) : engine->serialize();
  info("Engine built in {:g} sec.", stopwatch.seconds());
  info("Created engine with size: {:g} MiB", static_cast<double>(bytes.bytes()) / kMebibyte);
  if (!settings.save_engine.empty()) write_file(settings.save_engine, as_text(bytes));
  if (settings.skip_inference || settings.builds_for_elsewhere()) return *engine;

  if (settings.strip_weights) bytes = engine->serialize();
  config.knobs = config_of(*engine).knobs;  // with those of the route
  engine.reset();                           // or the device would hold the weights twice
  const tools::Stopwatch loading;
  const Engine loaded = load_bytes(as_text(bytes), for_running(config, settings));
  info("Engine deserialized in {:g} sec.", loading.seconds());
  return loaded;
}

Engine load_engine(const Settings& settings, const BuilderConfig& config) {
  const tools::Stopwatch stopwatch;
  const Engine engine = load(settings.load_engine, for_running(config, settings));
  // The library reads and deserialises in one step.
  info("Loaded engine with size: {:g} MiB", static_cast<double>(file_size(settings.load_engine)) / kMebibyte);
  info("Engine loaded in {:g} sec.", stopwatch.seconds());
  info("Engine deserialized in {:g} sec.", stopwatch.seconds());
  return engine;
}

Engine refit_as_asked(Engine engine, const Settings& settings) {
  if (settings.dump_refit) {
    for (const WeightInfo& weight : refittable_weights(engine)) {
      info("Refittable weight {}: {} {}", weight.name, type_word(weight.dtype), shape_text(weight.shape));
    }
  }
  if (settings.refit_from.empty() && !settings.time_refit) return engine;
  const Network model =
      read_model(settings.refit_from.empty() ? settings.onnx : settings.refit_from, settings);
  const tools::Stopwatch stopwatch;
  refit(engine, model);
  info("Engine refitted in {:g} ms.", stopwatch.seconds() * 1e3);
  return engine;
}

}  // namespace

Engine obtain_engine(const Settings& settings) {
  for (const std::filesystem::path& library : settings.plugins) load_plugin_library(library);
  BuilderConfig config = settings.config;
  config.device = choose_device(settings);
  if (config.device != "cpu") config.knobs = settings.gpu_knobs;
  config.timing_cache = read_timing_cache(settings);
  const Engine engine =
      settings.onnx.empty() ? load_engine(settings, config) : build_engine(settings, config);
  if (config.timing_cache) write_file(settings.timing_cache_file, config.timing_cache->serialize());
  return refit_as_asked(engine, settings);
}

}  // namespace kiln::trtexec
