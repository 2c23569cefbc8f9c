#include "kiln/network.h"

#include <type_traits>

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

network::Network& Network::edit() {
  if (contents_.use_count() > 1) contents_ = std::make_shared<network::Network>(*contents_);
  return *contents_;
}

}  // namespace kiln
