#include "kiln/build.h"

#include <algorithm>
#include <fstream>

#include "api/access.h"
#include "api/port_formats.h"
#include "base/error.h"
#include "base/log.h"
#include "builder/build.h"
#include "builder/calibration.h"
#include "builder/refit.h"
#include "builder/settings_record.h"
#include "kiln/suggest.h"
#include "network/lowering/order.h"

namespace kiln {
namespace {

builder::DeviceSettings device_settings(const DeviceConfig& config) {
  return {.device = config.device,
          .knobs = config.knobs,
          .tuning = {.level = config.level,
                     .max_candidates = config.max_candidates,
                     .timing_iterations = config.timing_iterations,
                     .tactics = config.tactics,
                     .workspace_limit = config.workspace_limit,
                     .timing_cache = config.timing_cache,
                     .use_disk_cache = config.use_cache,
                     .tiling_level = config.tiling_level.value_or(compiler::TuneSettings().tiling_level),
                     .tiling_l2_limit = config.tiling_l2_limit},
          .progress = config.progress,
          .kernel_cache = config.kernel_cache ? Access::contents(*config.kernel_cache) : nullptr,
          .describe_only = config.describe_only};
}

void require_inputs_exist(const std::map<std::string, ExtentRange>& ranges, const Network& network) {
  const std::vector<std::string> names = names_of(network.inputs());
  for (const auto& [name, range] : ranges) {
    if (std::ranges::count(names, name) > 0) continue;
    throw Error(fmt::format("a range is given for '{}', but the model has no such input", name),
                suggest(name, names));
  }
}

// Such a layer may well be simplified away, which is no mistake of the caller's.
bool names_a_layer(const std::string& pattern, const Network& network) {
  return std::ranges::count(Access::contents(network).layers, pattern, network::label_of) > 0;
}

/// The passes give `io_type` to f32 ports, so those of another 16-bit float type first become such.
Network with_retypable_ports(Network network, std::optional<DType> io_type) {
  const auto differs = [&](const PortInfo& port) {
    const bool is_half = port.dtype == DType::F16 || port.dtype == DType::BF16;
    return is_half && !port.sequence && !port.optional && port.dtype != io_type.value_or(port.dtype);
  };
  for (const PortInfo& port : network.inputs()) {
    if (differs(port)) network.set_input_type(port.name, DType::F32);
  }
  for (const PortInfo& port : network.outputs()) {
    if (differs(port)) network.set_output_type(port.name, DType::F32);
  }
  return network;
}

/// An engine that holds its code needs no NVRTC, so only a failure shows that "auto" has chosen a GPU in
/// vain.
template <class Settings, class Make>
Engine on_usable_device(Settings settings, const Make& make) {
  try {
    return Access::wrap(make(settings), settings);
  } catch (const Error& error) {
    const bool is_about_nvrtc = error.remedy().find("NVRTC") != std::string::npos;
    if (!is_about_nvrtc || settings.device != "auto" || compiler::backend_name("auto") != "cuda") throw;
    log(LogLevel::Warning, "using the CPU, since the GPU cannot be used: {}", error.what());
  }
  settings.device = "cpu";
  return Access::wrap(make(settings), settings);
}

}  // namespace

DType parse_precision(std::string_view name) {
  if (name == "fp32") return DType::F32;
  if (name == "fp16") return DType::F16;
  if (name == "bf16") return DType::BF16;
  throw Error(fmt::format("'{}' is not a precision", name), "use fp32, fp16 or bf16");
}

Engine build(const Network& network, const BuilderConfig& config) {
  for (const Profile& profile : config.profiles) {
    require_inputs_exist(profile.shapes, network);
    require_inputs_exist(profile.values, network);
  }
  const builder::GraphSettings graph{.precision = config.precision,
                                     .tf32 = config.tf32,
                                     .io_type = config.io_type,
                                     .keep_wide = config.keep_wide,
                                     .profiles = config.profiles,
                                     .extra_outputs = config.extra_outputs};
  builder::BuildSettings settings{graph, device_settings(config), config.name, config.architectures};
  settings.refittable = config.refittable;
  settings.quantization = config.quantization;
  for (const auto& [pattern, dtype] : config.layer_precisions)
    settings.layer_types.push_back({pattern, dtype, names_a_layer(pattern, network)});
  for (const auto& [key, value] : config.metadata) settings.notes[std::string(kMetadataPrefix) + key] = value;
  const network::Network formatted =
      with_formats(with_retypable_ports(network, config.io_type), config.io_formats, settings);
  const bool narrows = builder::narrows_layers(config.quantization);
  if (!narrows && config.quantization.max_error)
    throw Error("a limit of the error needs a build that quantises or prunes",
                "choose a precision such as int8");
  return on_usable_device(settings, [&](const auto& each) {
    return narrows ? builder::build_narrowed_engine(formatted, each) : builder::build_engine(formatted, each);
  });
}

Engine load(const std::filesystem::path& path, const DeviceConfig& config) {
  return on_usable_device(device_settings(config),
                          [&](const auto& each) { return builder::load_engine(path, each); });
}

Engine load_bytes(std::string_view bytes, const DeviceConfig& config) {
  return on_usable_device(device_settings(config),
                          [&](const auto& each) { return builder::load_engine_bytes(bytes, each); });
}

BuilderConfig config_of(const Engine& engine) {
  const runtime::EnginePtr current = Access::contents(engine);
  const runtime::EngineContents& contents = current->contents();
  const builder::GraphSettings graph = builder::recorded_graph_settings(contents);
  const std::string device = engine.device().name();
  BuilderConfig config{.precision = graph.precision,
                       .tf32 = graph.tf32,
                       .io_type = graph.io_type,
                       .keep_wide = graph.keep_wide,
                       .profiles = graph.profiles,
                       .extra_outputs = graph.extra_outputs,
                       .name = contents.name};
  config.device = device;
  config.refittable = builder::is_refittable(contents);
  config.metadata = engine.metadata();
  config.quantization = graph.quantization;
  for (const builder::LayerType& layer : graph.layer_types)
    config.layer_precisions.push_back({layer.pattern, layer.dtype});
  for (const auto* ports : {&engine.inputs(), &engine.outputs()}) {
    for (const PortInfo& port : *ports) {
      const PortFormat format = recorded_format(contents, port.name);
      if (format.format == IoFormat::Linear) continue;
      config.io_formats[port.name] = format.format;
      for (Profile& profile : config.profiles) {
        if (!profile.shapes.contains(port.name)) continue;
        ExtentRange& range = profile.shapes.at(port.name);
        for (Extents* shape : {&range.min, &range.opt, &range.max}) *shape = format.model_shape(*shape);
      }
    }
  }
  const builder::DeviceSettings recorded = builder::completed_by(contents, {.device = device});
  config.knobs = recorded.knobs;
  config.workspace_limit = recorded.tuning.workspace_limit;
  return config;
}

bool is_engine_file(const std::filesystem::path& path) {
  std::string start(64, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), static_cast<std::streamsize>(start.size()));
  return runtime::looks_like_engine(start);
}

}  // namespace kiln
