#include "network/edit.h"

#include <algorithm>

#include "base/error.h"
#include "network/operators/plugins.h"

namespace kiln::network {

// Nested networks see the values around them, so the name changes there too.
void rename_value(Network& network, const std::string& from, const std::string& to) {
  for (Weight& weight : network.weights) {
    if (weight.name == from) weight.name = to;
  }
  for (Layer& layer : network.layers) {
    std::ranges::replace(layer.inputs, from, to);
    std::ranges::replace(layer.outputs, from, to);
    for (auto& [name, attribute] : layer.attributes) {
      auto* nested = std::get_if<NetworkPtr>(&attribute);
      if (nested == nullptr) continue;
      Network copy = **nested;
      rename_value(copy, from, to);
      for (auto* ports : {&copy.inputs, &copy.outputs}) {
        for (Declaration& port : *ports) port.name = port.name == from ? to : port.name;
      }
      *nested = std::make_shared<Network>(std::move(copy));
    }
  }
}

Declaration& adapt_port(Network& network, bool is_input, const std::string& name, Layer adapter) {
  auto& ports = is_input ? network.inputs : network.outputs;
  const auto port = std::ranges::find(ports, name, &Declaration::name);
  require(port != ports.end(), "the model has no {} named '{}'", is_input ? "input" : "output", name);
  const bool passes_through =
      std::ranges::count(is_input ? network.outputs : network.inputs, name, &Declaration::name) > 0;
  require(!passes_through && !port->sequence && !port->optional,
          "the type and format of '{}' cannot be changed", name);

  const std::string inner = fmt::format("{} at layer {}", name, network.layers.size());
  // A layer without a name goes by that of its first output.
  for (Layer& layer : network.layers) {
    if (layer.name.empty() && !layer.outputs.empty() && layer.outputs.front() == name) layer.name = name;
  }
  rename_value(network, name, inner);
  adapter.inputs = {is_input ? name : inner};
  adapter.outputs = {is_input ? inner : name};
  network.layers.push_back(std::move(adapter));
  return *port;
}

int override_with_plugins(Network& network) {
  int count = 0;
  const auto descend = [&](NetworkPtr& nested) {
    Network copy = *nested;
    count += override_with_plugins(copy);
    nested = std::make_shared<Network>(std::move(copy));
  };
  for (Function& function : network.functions) descend(function.body);
  for (Layer& layer : network.layers) {
    if (layer.domain.empty() && is_registered_plugin(layer)) {
      layer.domain = "plugin";
      ++count;
    }
    for (auto& [name, attribute] : layer.attributes) {
      if (auto* nested = std::get_if<NetworkPtr>(&attribute)) descend(*nested);
    }
  }
  return count;
}

}  // namespace kiln::network
