#include "network/inference.h"

#include <deque>
#include <unordered_set>

#include "network/lowering/inputs.h"

namespace kiln::network {

struct Inference::Progress {
  Progress(const Network& network, const LowerOptions& options)
      : start{.inputs = network.inputs, .functions = network.functions} {
    frame.builder().new_symbol(kRunCountSymbol);
    scope.run(start, add_inputs(scope, start, options, nullptr));
  }

  /// Gives the outputs of all the new layers.
  std::vector<Item> catch_up(const Network& network) {
    Network& piece = pieces.emplace_back();
    piece.weights.assign(network.weights.begin() + weights, network.weights.end());
    piece.layers.assign(network.layers.begin() + layers, network.layers.end());
    weights = std::ssize(network.weights);
    layers = std::ssize(network.layers);
    for (const Layer& layer : piece.layers) {
      for (const std::string& name : layer.outputs) {
        require(name.empty() || made.insert(name).second, "more than one node gives the value '{}'", name);
        piece.outputs.push_back({name});
      }
    }
    return scope.run(piece, {});
  }

  // The scope refers to the names and the weights in these copies, which unlike the network's never move.
  Network start;
  std::deque<Network> pieces;
  std::unordered_set<std::string_view> made;
  Model model{start};
  Frame frame;
  Scope scope{model, frame};
  i64 weights = 0, layers = 0;
};

Inference::Inference() = default;
Inference::~Inference() = default;

const Graph& Inference::graph() const { return progress_->frame.builder().graph(); }

std::vector<Port> Inference::last_outputs(const Network& network) try {
  if (!progress_) progress_ = std::make_unique<Progress>(network, options_);
  const std::size_t known_nodes = graph().nodes().size();
  const std::vector<Item> items = progress_->catch_up(network);
  if (rule_out_empty_pictures(network, graph(), options_, known_nodes)) {
    progress_.reset();
    return last_outputs(network);
  }
  const std::vector<std::string>& names = network.layers.back().outputs;
  std::vector<Port> outputs;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto* value = std::get_if<Value>(&items[items.size() - names.size() + i]);
    outputs.push_back({names[i], value ? *value : Value()});
  }
  return outputs;
} catch (const Problems& problems) {
  fail("{}: {}", problems.list[0].subject, problems.list[0].reason);
}

}  // namespace kiln::network
