// Writing networks in tests.
#pragma once

#include "network/lower.h"

namespace kiln::test {

/// Each size is a number or a name.
inline network::Declaration declared(std::string name, const std::vector<std::string>& sizes,
                                     DType dtype = DType::F32) {
  network::Declaration declaration{std::move(name), dtype, std::vector<network::Size>()};
  for (const std::string& size : sizes) {
    declaration.shape->push_back(std::isdigit(size[0]) != 0 ? network::Size{std::stol(size)}
                                                            : network::Size{.name = size});
  }
  return declaration;
}

/// A layer that is known by its one output.
inline network::Layer layer(std::string output, std::string op, std::vector<std::string> inputs,
                            network::Attributes attributes = {}) {
  return {"", std::move(op), std::move(inputs), {std::move(output)}, std::move(attributes)};
}

inline network::Layer integers(std::string output, Extents values) {
  return layer(std::move(output), "Constant", {}, {{"value_ints", std::move(values)}});
}

inline network::Layer reals(std::string output, std::vector<double> values) {
  return layer(std::move(output), "Constant", {}, {{"value_floats", std::move(values)}});
}

/// Its output is "y".
inline network::Network network_of(std::vector<network::Declaration> inputs,
                                   std::vector<network::Layer> layers) {
  return {.inputs = std::move(inputs), .outputs = {{"y"}}, .layers = std::move(layers)};
}

}  // namespace kiln::test
