#include "network/hoist.h"

#include <set>

#include "base/error.h"
#include "network/edit.h"

namespace kiln::network {
namespace {

const Tensor* constant_of(const Layer& layer) {
  if (layer.op_type != "Constant" || !layer.domain.empty() || layer.outputs.size() != 1) return nullptr;
  const auto value = layer.attributes.find("value");
  return value == layer.attributes.end() ? nullptr : std::get_if<Tensor>(&value->second);
}

void turn_constants_to_weights(Network& network) {
  for (const Layer& layer : network.layers) {
    if (const Tensor* value = constant_of(layer)) network.weights.push_back({layer.outputs[0], *value});
  }
  std::erase_if(network.layers, constant_of);
}

class Hoister {
 public:
  /// Empties the weights of the networks nested in `network`.
  void visit(Network& network) {
    for (const Declaration& input : network.inputs) taken_.insert(input.name);
    for (const Weight& weight : network.weights) taken_.insert(weight.name);
    for (const Layer& layer : network.layers) taken_.insert(layer.outputs.begin(), layer.outputs.end());
    for (Layer& layer : network.layers) {
      for (auto& [name, attribute] : layer.attributes) {
        if (auto* nested = std::get_if<NetworkPtr>(&attribute))
          *nested = std::make_shared<Network>(emptied(**nested));
      }
    }
  }

  std::vector<Weight> take_weights() { return std::move(weights_); }

 private:
  Network emptied(Network nested) {
    turn_constants_to_weights(nested);
    for (const Weight& weight : nested.weights) {
      const std::string name = weight.name;
      std::string unique = name;
      for (int copy = 2; !taken_.insert(unique).second; ++copy) unique = fmt::format("{}#{}", name, copy);
      if (unique == name) continue;
      rename_value(nested, name, unique);
      for (Declaration& output : nested.outputs) output.name = output.name == name ? unique : output.name;
    }
    visit(nested);
    std::ranges::move(std::exchange(nested.weights, {}), std::back_inserter(weights_));
    return nested;
  }

  std::set<std::string> taken_;
  std::vector<Weight> weights_;
};

}  // namespace

Network with_constants_as_weights(Network network) {
  turn_constants_to_weights(network);
  Hoister hoister;
  hoister.visit(network);
  std::ranges::move(hoister.take_weights(), std::back_inserter(network.weights));
  return network;
}

}  // namespace kiln::network
