#include "network/lowering/order.h"

#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace kiln::network {
namespace {

void add_outer_names(const Network& network, std::vector<std::string_view>& names) {
  std::unordered_set<std::string_view> own;
  for (const Declaration& input : network.inputs) own.insert(input.name);
  for (const Weight& weight : network.weights) own.insert(weight.name);
  for (const Layer& layer : network.layers) own.insert(layer.outputs.begin(), layer.outputs.end());
  const auto add = [&](std::string_view name) {
    if (own.insert(name).second) names.push_back(name);
  };
  for (const Layer& layer : network.layers) {
    for (const std::string_view name : names_read_by(layer)) add(name);
  }
  for (const Declaration& output : network.outputs) add(output.name);
}

class Sorter {
 public:
  explicit Sorter(const Network& network) : layers_(network.layers), sources_(layers_.size()) {
    for (int i = 0; i < layers_.size(); ++i) {
      for (const std::string& name : layers_[i].outputs) {
        require(name.empty() || makers_.emplace(name, i).second, "more than one node gives the value '{}'",
                name);
      }
    }
    for (int i = 0; i < layers_.size(); ++i) sources_[i] = makers_of(names_read_by(layers_[i]));
  }

  std::vector<const Layer*> sort(std::span<const std::string_view> outputs) const {
    const std::vector<bool> needed = ancestry(makers_of(outputs));
    std::vector<State> states(layers_.size(), State::Waiting);
    std::vector<const Layer*> order;
    for (int i = 0; i < layers_.size(); ++i) {
      if (needed[i] && states[i] == State::Waiting) place(i, states, order);
    }
    return order;
  }

 private:
  enum class State : u8 { Waiting, Open, Placed };

  std::vector<int> makers_of(std::span<const std::string_view> names) const {
    std::vector<int> makers;
    for (const std::string_view name : names) {
      if (const auto found = makers_.find(name); found != makers_.end()) makers.push_back(found->second);
    }
    return makers;
  }

  std::vector<bool> ancestry(std::vector<int> pending) const {
    std::vector<bool> reached(layers_.size());
    while (!pending.empty()) {
      const int layer = pending.back();
      pending.pop_back();
      if (!reached[layer]) pending.insert(pending.end(), sources_[layer].begin(), sources_[layer].end());
      reached[layer] = true;
    }
    return reached;
  }

  // Depth first, with a stack of its own: a chain may be far longer than the call stack allows.
  void place(int first, std::vector<State>& states, std::vector<const Layer*>& order) const {
    std::vector<std::pair<int, std::size_t>> path{{first, 0}};
    while (!path.empty()) {
      auto& [layer, next] = path.back();
      states[layer] = State::Open;
      if (next == sources_[layer].size()) {
        states[layer] = State::Placed;
        order.push_back(&layers_[layer]);
        path.pop_back();
        continue;
      }
      const int source = sources_[layer][next++];
      require(states[source] != State::Open, "node '{}' depends on its own result",
              label_of(layers_[source]));
      if (states[source] == State::Waiting) path.emplace_back(source, 0);
    }
  }

  const std::vector<Layer>& layers_;
  std::unordered_map<std::string_view, int> makers_;
  std::vector<std::vector<int>> sources_;
};

}  // namespace

std::vector<std::string_view> names_read_by(const Layer& layer) {
  std::vector<std::string_view> names(layer.inputs.begin(), layer.inputs.end());
  for (const auto& [name, attribute] : layer.attributes) {
    if (const auto* nested = std::get_if<NetworkPtr>(&attribute)) add_outer_names(**nested, names);
  }
  std::erase(names, "");
  return names;
}

std::vector<const Layer*> layers_in_order(const Network& network, std::span<const std::string_view> outputs) {
  return Sorter(network).sort(outputs);
}

std::string_view label_of(const Layer& layer) {
  if (!layer.name.empty()) return layer.name;
  for (const std::string& output : layer.outputs) {
    if (!output.empty()) return output;
  }
  return layer.op_type;
}

}  // namespace kiln::network
