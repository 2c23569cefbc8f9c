// What a network tells once it is lowered.
#include "api/access.h"
#include "api/size_inputs.h"
#include "network/inference.h"
#include "network/operators/table.h"

namespace kiln {
namespace {

/// None if any of the network's layers cannot be lowered.
std::optional<std::vector<PortInfo>> last_outputs(network::Inference& inference,
                                                  const network::Network& network) try {
  std::vector<PortInfo> ports;
  for (const Port& port : inference.last_outputs(network)) {
    if (port.name.empty()) continue;
    ports.push_back(port.value ? runtime::describe_ports(inference.graph(), {port})[0]
                               : PortInfo{.name = port.name, .sequence = true});
  }
  return ports;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

std::vector<PortInfo> Network::describe(const std::vector<std::string>& values) const {
  network::Network part = *contents_;
  part.outputs.clear();
  const Graph graph = network::lower(part, {.extra_outputs = values});
  std::map<std::string, PortInfo> described;
  for (PortInfo& port : runtime::describe_ports(graph, graph.outputs()))
    described[port.name] = std::move(port);
  std::vector<PortInfo> ports;
  for (const std::string& name : values) {
    const auto found = described.find(name);
    ports.push_back(found != described.end() ? found->second : PortInfo{.name = name, .sequence = true});
  }
  return ports;
}

std::vector<PortInfo> Network::add_checked_layer(const Layer& layer) {
  // It is kept only if all goes well, and a copy of the network must not see it change.
  std::shared_ptr<network::Inference> inference = std::move(inference_);
  if (inference.use_count() != 1) inference = std::make_shared<network::Inference>();
  add_layer(layer);
  try {
    if (const auto ports = last_outputs(*inference, *contents_)) {
      inference_ = std::move(inference);
      return *ports;
    }
    // Only the layers that this one depends on have to be right.
    std::vector<std::string> outputs = layer.outputs;
    std::erase(outputs, "");
    return describe(outputs);
  } catch (...) {
    contents_->layers.pop_back();
    throw;
  }
}

std::vector<std::string> Network::size_inputs() const {
  return kiln::size_inputs(network::lower(*contents_));
}

bool supports_operator(const std::string& op_type, const std::string& domain) try {
  network::operator_for({.op_type = op_type, .domain = domain});
  return true;
} catch (const network::Unsupported&) {
  return false;
}

}  // namespace kiln
