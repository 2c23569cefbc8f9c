#include "kiln/network.h"

#include <algorithm>
#include <type_traits>

#include "base/error.h"
#include "network/import.h"

namespace kiln {
namespace {

std::vector<PortInfo> describe_ports(const std::vector<network::Declaration>& declarations) {
  std::vector<PortInfo> ports;
  for (const network::Declaration& declared : declarations) {
    PortInfo port{.name = declared.name,
                  .dtype = declared.dtype,
                  .sequence = declared.sequence,
                  .optional = declared.optional};
    for (const network::Size& size : declared.shape.value_or(std::vector<network::Size>{})) {
      port.shape.push_back(size.extent);
      port.size_names.push_back(size.extent >= 0 ? std::to_string(size.extent) : size.name);
    }
    ports.push_back(std::move(port));
  }
  return ports;
}

// Copies the attributes that both kinds of map can hold.
template <class To, class From>
To copy_attributes(const From& attributes) {
  To result;
  for (const auto& [name, attribute] : attributes) {
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_constructible_v<typename To::mapped_type, T>) result.emplace(name, value);
        },
        attribute);
  }
  return result;
}

// Nested networks see the values around them, so the name changes there too.
void rename_value(network::Network& network, const std::string& from, const std::string& to) {
  for (network::Weight& weight : network.weights) {
    if (weight.name == from) weight.name = to;
  }
  for (network::Layer& layer : network.layers) {
    std::ranges::replace(layer.inputs, from, to);
    std::ranges::replace(layer.outputs, from, to);
    for (auto& [name, attribute] : layer.attributes) {
      auto* nested = std::get_if<network::NetworkPtr>(&attribute);
      if (nested == nullptr) continue;
      network::Network copy = **nested;
      rename_value(copy, from, to);
      for (auto* ports : {&copy.inputs, &copy.outputs}) {
        for (network::Declaration& port : *ports) port.name = port.name == from ? to : port.name;
      }
      *nested = std::make_shared<network::Network>(std::move(copy));
    }
  }
}

// Gives the port its new type and the layers another name for its value, and joins the two by a cast.
void retype(network::Network& network, bool is_input, const std::string& name, DType dtype) {
  auto& ports = is_input ? network.inputs : network.outputs;
  const auto port = std::ranges::find(ports, name, &network::Declaration::name);
  require(port != ports.end(), "the model has no {} named '{}'", is_input ? "input" : "output", name);
  if (port->dtype == dtype) return;
  const bool passes_through =
      std::ranges::count(is_input ? network.outputs : network.inputs, name, &network::Declaration::name) > 0;
  require(!passes_through && !port->sequence && !port->optional, "the type of '{}' cannot be changed", name);

  const std::string inner = fmt::format("{} as {}", name, port->dtype);
  rename_value(network, name, inner);
  network.layers.push_back({.name = "cast of " + name,
                            .op_type = "Cast",
                            .inputs = {is_input ? name : inner},
                            .outputs = {is_input ? inner : name},
                            .attributes = {{"to", network::onnx_code_of(is_input ? port->dtype : dtype)}}});
  port->dtype = dtype;
}

}  // namespace

Network::Network() : Network(network::Network{}) {}

Network::Network(network::Network contents)
    : contents_(std::make_shared<network::Network>(std::move(contents))) {}

Network Network::from_onnx(const std::filesystem::path& path) { return Network(network::import_onnx(path)); }

Network Network::from_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder) {
  return Network(network::import_onnx_bytes(bytes, folder));
}

std::vector<PortInfo> Network::inputs() const { return describe_ports(contents_->inputs); }
std::vector<PortInfo> Network::outputs() const { return describe_ports(contents_->outputs); }

std::vector<Layer> Network::layers() const {
  std::vector<Layer> layers;
  for (const network::Layer& layer : contents_->layers) {
    layers.push_back({layer.op_type, layer.inputs, layer.outputs,
                      copy_attributes<decltype(Layer::attributes)>(layer.attributes), layer.name});
  }
  return layers;
}

void Network::add_input(const std::string& name, DType dtype, const Extents& shape) {
  std::vector<network::Size> sizes;
  for (const i64 extent : shape) sizes.push_back({.extent = extent});
  edit().inputs.push_back({.name = name, .dtype = dtype, .shape = std::move(sizes)});
}

void Network::add_weight(const std::string& name, const Tensor& value) {
  edit().weights.push_back({name, value});
}

void Network::add_layer(const Layer& layer) {
  edit().layers.push_back({layer.name, layer.op_type, layer.inputs, layer.outputs,
                           copy_attributes<network::Attributes>(layer.attributes)});
}

void Network::mark_output(const std::string& name) { edit().outputs.push_back({.name = name}); }

void Network::set_input_type(const std::string& name, DType dtype) { retype(edit(), true, name, dtype); }
void Network::set_output_type(const std::string& name, DType dtype) { retype(edit(), false, name, dtype); }

network::Network& Network::edit() {
  if (contents_.use_count() > 1) contents_ = std::make_shared<network::Network>(*contents_);
  return *contents_;
}

}  // namespace kiln
