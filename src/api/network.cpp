#include "kiln/network.h"

#include <algorithm>
#include <type_traits>

#include "api/access.h"
#include "base/error.h"
#include "builder/ports.h"
#include "network/edit.h"
#include "network/import.h"

namespace kiln {
namespace {

std::map<std::string, Layer::Attribute> outward(const network::Attributes& attributes) {
  std::map<std::string, Layer::Attribute> result;
  for (const auto& [name, attribute] : attributes) {
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, network::NetworkPtr>) {
        result.emplace(name, std::make_shared<const Network>(Access::wrap(*value)));
      } else if constexpr (std::is_constructible_v<Layer::Attribute, T>) {
        result.emplace(name, value);
      }
    };
    std::visit(add, attribute);
  }
  return result;
}

network::Attributes inward(const std::map<std::string, Layer::Attribute>& attributes) {
  network::Attributes result;
  for (const auto& [name, attribute] : attributes) {
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, std::shared_ptr<const Network>>) {
        require(value != nullptr, "attribute '{}' is a null network", name);
        result.emplace(name, std::make_shared<const network::Network>(Access::contents(*value)));
      } else {
        result.emplace(name, value);
      }
    };
    std::visit(add, attribute);
  }
  return result;
}

network::Layer inward(const Layer& layer) {
  return {layer.name,
          layer.op_type,
          layer.inputs,
          layer.outputs,
          inward(layer.attributes),
          layer.domain,
          layer.opset > 0 ? layer.opset : network::kNewestOpset};
}

template <class Named>
Named& named(std::vector<Named>& items, const std::string& name, std::string_view role) {
  const auto found = std::ranges::find(items, name, &Named::name);
  require(found != items.end(), "the model has no {} named '{}'", role, name);
  return *found;
}

bool has_value(const network::Network& network, const std::string& name) {
  const auto gives = [&](const network::Layer& layer) { return std::ranges::count(layer.outputs, name) > 0; };
  return std::ranges::count(network.inputs, name, &network::Declaration::name) > 0 ||
         std::ranges::count(network.weights, name, &network::Weight::name) > 0 ||
         std::ranges::any_of(network.layers, gives);
}

void require_free(const network::Network& network, const std::string& name) {
  require(!name.empty(), "a value needs a name");
  require(!has_value(network, name), "the model has a value named '{}' already", name);
}

std::vector<network::Size> sizes_of(const Extents& shape, const std::vector<std::string>& names) {
  std::vector<network::Size> sizes;
  for (const i64 extent : shape) {
    require(extent >= kUnknownExtent, "a size cannot be {}", extent);
    sizes.push_back({extent, extent < 0 && sizes.size() < names.size() ? names[sizes.size()] : ""});
  }
  return sizes;
}

void retype(network::Network& network, bool is_input, const std::string& name, DType declared, DType dtype) {
  network::Layer cast{.name = "cast of " + name,
                      .op_type = "Cast",
                      .attributes = {{"to", network::onnx_code_of(is_input ? declared : dtype)}}};
  network::adapt_port(network, is_input, name, std::move(cast)).dtype = dtype;
}

}  // namespace

Network Access::wrap(network::Network contents) { return Network(std::move(contents)); }

Network::Network() : Network(network::Network{}) {}

Network::Network(network::Network contents)
    : contents_(std::make_shared<network::Network>(std::move(contents))) {}

Network Network::from_onnx(const std::filesystem::path& path) {
  std::set<std::filesystem::path> data_files;
  Network result(network::import_onnx(path, &data_files));
  result.source_files_ = {path};
  result.source_files_.insert(result.source_files_.end(), data_files.begin(), data_files.end());
  return result;
}

Network Network::from_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder) {
  return Network(network::import_onnx_bytes(bytes, folder));
}

std::vector<PortInfo> Network::inputs() const { return builder::declared_ports(contents_->inputs); }
std::vector<PortInfo> Network::outputs() const { return builder::declared_ports(contents_->outputs); }

std::vector<Layer> Network::layers() const {
  std::vector<Layer> layers;
  for (const network::Layer& layer : contents_->layers) {
    layers.push_back({layer.op_type, layer.inputs, layer.outputs, outward(layer.attributes), layer.name,
                      layer.domain, layer.opset});
  }
  return layers;
}

std::vector<NamedTensor> Network::weights() const {
  std::vector<NamedTensor> weights;
  for (const auto& [name, value] : contents_->weights) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) weights.push_back({name, *tensor});
  }
  return weights;
}

void Network::add_input(const std::string& name, DType dtype, const Extents& shape) {
  require_free(*contents_, name);
  edit().inputs.push_back({.name = name, .dtype = dtype, .shape = sizes_of(shape, {})});
}

void Network::add_weight(const std::string& name, const Tensor& value) {
  require_free(*contents_, name);
  extend().weights.push_back({name, value});
}

void Network::add_layer(const Layer& layer) { extend().layers.push_back(inward(layer)); }

void Network::mark_output(const std::string& name) { extend().outputs.push_back({.name = name}); }

void Network::unmark_output(const std::string& name) {
  named(edit().outputs, name, "output");
  std::erase_if(edit().outputs, [&](const network::Declaration& output) { return output.name == name; });
}

int Network::override_with_plugins() { return network::override_with_plugins(edit()); }

void Network::set_weight(const std::string& name, const Tensor& value) {
  named(edit().weights, name, "weight").value = value;
}

void Network::set_input_shape(const std::string& name, const Extents& shape,
                              const std::vector<std::string>& size_names) {
  named(edit().inputs, name, "input").shape = sizes_of(shape, size_names);
}

void Network::remove_input(const std::string& name) {
  named(edit().inputs, name, "input");
  std::erase_if(edit().inputs, [&](const network::Declaration& input) { return input.name == name; });
}

void Network::rename_value(const std::string& from, const std::string& to) {
  require(!from.empty() && has_value(*contents_, from), "the model has no value named '{}'", from);
  if (from == to) return;
  require_free(*contents_, to);
  network::Network& network = edit();
  network::rename_value(network, from, to);
  for (auto* ports : {&network.inputs, &network.outputs}) {
    for (network::Declaration& port : *ports) port.name = port.name == from ? to : port.name;
  }
}

void Network::rename_layer(std::size_t position, const std::string& name) {
  require(position < contents_->layers.size(), "the model has no layer {}", position);
  edit().layers[position].name = name;
}

void Network::set_layer(std::size_t position, const Layer& layer) {
  require(position < contents_->layers.size(), "the model has no layer {}", position);
  edit().layers[position] = inward(layer);
}

void Network::set_input_type(const std::string& name, DType dtype) {
  const DType declared = named(edit().inputs, name, "input").dtype;
  if (declared != dtype) retype(edit(), true, name, declared, dtype);
}

// An output that was marked by hand declares no type, so the cast is always added. A needless one folds away.
void Network::set_output_type(const std::string& name, DType dtype) {
  const network::Declaration& output = named(edit().outputs, name, "output");
  if (output.dtype != dtype || !output.shape) retype(edit(), false, name, output.dtype, dtype);
}

network::Network& Network::edit() {
  inference_.reset();
  return extend();
}

network::Network& Network::extend() {
  if (contents_.use_count() > 1) contents_ = std::make_shared<network::Network>(*contents_);
  return *contents_;
}

}  // namespace kiln
