#include "builder/refit.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "builder/calibration.h"
#include "builder/settings_record.h"
#include "network/hoist.h"
#include "network/serialize.h"

namespace kiln::builder {
namespace {

using runtime::EngineContents;

/// The setting of this prefix and a weight's name holds the type and shape of one that is left out.
constexpr std::string_view kMissing = "missing.";
/// Smaller weights mostly are settings of their layers, such as scales and limits, and cost nothing to keep.
constexpr std::size_t kMostKeptBytes = 64;

std::string key_of(const std::string& weight) { return std::string(kMissing) + weight; }

network::Network source_of(const EngineContents& contents) {
  if (!is_refittable(contents)) throw Error("the engine is not refittable", "build it with that setting");
  return stored_network(contents);
}

std::optional<WeightInfo> describe(const network::Weight& weight, const EngineContents& contents) {
  if (const auto* tensor = std::get_if<Tensor>(&weight.value)) {
    const bool quantised = is_integer(tensor->dtype()) && bits_of(tensor->dtype()) <= 8;
    if (!is_float(tensor->dtype()) && !quantised) return std::nullopt;
    return WeightInfo{weight.name, tensor->dtype(), tensor->shape()};
  }
  const auto found = contents.settings.find(key_of(weight.name));
  if (found == contents.settings.end()) return std::nullopt;
  const std::size_t space = found->second.find(' ');
  const std::optional<DType> dtype = dtype_named(found->second.substr(0, space));
  require(dtype.has_value(), "the record of weight '{}' is damaged", weight.name);
  return WeightInfo{weight.name, *dtype, parse_shape(found->second.substr(space + 1)), true};
}

Tensor checked_copy(const Tensor& given, const WeightInfo& wanted) {
  Tensor copy(wanted.dtype, wanted.shape);
  const bool fits = given.shape() == wanted.shape || (given.rank() == 1 && given.size() == copy.size());
  require(given.dtype() == wanted.dtype && fits, "weight '{}' is {} {}, not {} {}", wanted.name, wanted.dtype,
          shape_text(wanted.shape), given.dtype(), shape_text(given.shape()));
  if (copy.bytes() > 0) std::memcpy(copy.data(), given.data(), copy.bytes());
  return copy;
}

/// Without its weights a network cannot be lowered, so an engine knows only what it declares.
void declare_outputs(const Graph& graph, network::Network& network) {
  for (const PortInfo& port : runtime::describe_ports(graph, graph.outputs())) {
    const auto declared = std::ranges::find(network.outputs, port.name, &network::Declaration::name);
    if (declared == network.outputs.end()) continue;
    declared->dtype = port.dtype;
    declared->shape.emplace();
    for (std::size_t axis = 0; axis < port.shape.size(); ++axis)
      declared->shape->push_back({port.shape[axis], port.size_names[axis]});
  }
}

}  // namespace

bool is_refittable(const EngineContents& contents) { return contents.settings.contains("refittable"); }

bool is_stripped(const EngineContents& contents) {
  return std::ranges::any_of(contents.settings,
                             [](const auto& entry) { return entry.first.starts_with(kMissing); });
}

void store_network(const network::Network& network, EngineContents& contents) {
  contents.deferred = {};
  contents.deferred.bytes = network::serialize(network, contents.deferred.tensors);
}

network::Network stored_network(const EngineContents& contents) {
  return network::deserialize(contents.deferred.bytes, contents.deferred.tensors);
}

std::vector<WeightInfo> refittable_weights(const EngineContents& contents) {
  std::vector<WeightInfo> weights;
  for (const network::Weight& weight : source_of(contents).weights) {
    if (std::optional<WeightInfo> info = describe(weight, contents)) weights.push_back(std::move(*info));
  }
  return weights;
}

EngineContents without_weights(EngineContents contents) {
  network::Network network = source_of(contents);
  for (network::Weight& weight : network.weights) {
    const std::optional<WeightInfo> info = describe(weight, contents);
    if (!info || info->missing || std::get<Tensor>(weight.value).bytes() <= kMostKeptBytes) continue;
    contents.settings[key_of(weight.name)] = fmt::format("{} {}", info->dtype, shape_text(info->shape));
    weight.value = network::Unrepresentable{"it was left out of the engine, which must be refitted first"};
  }
  if (contents.graph) declare_outputs(*contents.graph, network);
  store_network(network, contents);
  return contents;
}

runtime::EnginePtr refit_engine(const runtime::Engine& engine, const std::map<std::string, Tensor>& weights,
                                DeviceSettings settings) {
  EngineContents contents = engine.contents();
  network::Network network = source_of(contents);
  for (network::Weight& weight : network.weights) {
    const std::optional<WeightInfo> info = describe(weight, contents);
    if (!info) continue;
    if (weights.contains(weight.name)) weight.value = checked_copy(weights.at(weight.name), *info);
    require(!info->missing || weights.contains(weight.name), "no value is given for the missing weight '{}'",
            weight.name);
    contents.settings.erase(key_of(weight.name));
  }
  store_network(network, contents);
  contents.settings.erase(kMeasuredError);  // it was that of other weights

  settings = completed_by(contents, std::move(settings));
  // A layer that the new values change gets the cost model's choice. Only a new device is tuned for.
  if (has_section(contents, engine.backend())) settings.tuning.level = 0;
  const compiler::Phase phase(ProgressMonitor(), "refit", 0);
  return engine_of_network(std::move(contents), engine.shared_backend(), settings, phase);
}

std::map<std::string, Tensor> weights_from(const network::Network& model, const EngineContents& contents) {
  std::map<std::string, Tensor> offered, taken;
  for (const auto& [name, value] : network::with_constants_as_weights(model).weights) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) offered[name] = *tensor;
  }
  for (const network::Weight& weight : source_of(contents).weights) {
    const auto given = offered.find(weight.name);
    if (describe(weight, contents)) {
      require(given != offered.end(), "the model lacks the engine's weight '{}'", weight.name);
      taken.insert(*given);
    } else if (const auto* own = std::get_if<Tensor>(&weight.value); own && given != offered.end()) {
      if (own->shape() == given->second.shape() && as_text(*own) == as_text(given->second)) continue;
      throw Error(
          fmt::format("the model differs from the engine in '{}', which holds sizes or indices", weight.name),
          "build a new engine from it");
    }
  }
  return taken;
}

}  // namespace kiln::builder
