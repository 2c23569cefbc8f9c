// What a network tells once it is lowered.
#include "api/access.h"
#include "api/size_inputs.h"
#include "network/lower.h"
#include "network/operators/table.h"

namespace kiln {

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
