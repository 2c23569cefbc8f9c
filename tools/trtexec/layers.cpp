#include "layers.h"

#include <algorithm>
#include <set>

#include "log.h"

namespace kiln::trtexec {
namespace {

using tools::fail;

std::vector<LayerInfo> fused_layers(const Network& network, BuilderConfig config) {
  config.level = 0;
  config.architectures.clear();
  config.timing_cache = nullptr;
  const Engine untuned = build(network, config);
  if (untuned.is_deferred()) fail("a model that is compiled at its first run has no layers to address yet");
  return untuned.layers();
}

// The widest float type among those asked for that the flags permit.
std::optional<DType> float_type(const std::optional<std::string>& types, const Settings& settings) {
  std::optional<DType> widest;
  for (const std::string& type : split(types.value_or(""), '+')) {
    if (parse_choice(type, {"fp32", "fp16", "bf16", "int32", "int8"}) == "int32") continue;
    if (type == "int8" && (settings.int8 || settings.best)) continue;  // any layer with scales is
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

}  // namespace

std::vector<LayerPrecision> layer_precisions(const Settings& settings, const Network& network,
                                             const BuilderConfig& config) {
  if (settings.layer_precisions.empty() && settings.layer_output_types.empty()) return {};
  if (settings.precision_constraints == "none") {
    warn("--layerPrecisions and --layerOutputTypes have no effect without --precisionConstraints");
    return {};
  }
  std::set<std::string> names;
  for (const LayerInfo& layer : fused_layers(network, config))
    names.insert(layer.origins.begin(), layer.origins.end());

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

std::vector<std::string> unfused_tensors(const Network& network, const BuilderConfig& config) {
  const std::vector<Layer> sources = network.layers();
  std::map<std::string, std::size_t> positions;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (sources[i].outputs.empty() || sources[i].outputs[0].empty()) continue;
    positions.emplace(sources[i].name.empty() ? sources[i].outputs[0] : sources[i].name, i);
  }
  std::set<std::string> taken(config.extra_outputs.begin(), config.extra_outputs.end());
  for (const PortInfo& output : network.outputs()) taken.insert(output.name);

  std::vector<std::string> tensors;
  for (const LayerInfo& layer : fused_layers(network, config)) {
    std::optional<std::size_t> last;
    for (const std::string& origin : layer.origins) {
      if (positions.contains(origin)) last = std::max(last.value_or(0), positions.at(origin));
    }
    if (last && taken.insert(sources[*last].outputs[0]).second) tensors.push_back(sources[*last].outputs[0]);
  }
  return tensors;
}

}  // namespace kiln::trtexec
