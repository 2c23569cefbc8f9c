// What stands in for an operator that ONNX does not define. Plugins go by name, in any domain.
#pragma once

#include "network/operators/table.h"

namespace kiln::network {

bool is_registered_plugin(const Layer& layer);
/// It checks the layer's attributes itself.
const Operator& registered_plugin_operator();

std::span<const Operator> built_in_plugins();

/// Whether the attribute says which plugin is meant, and so is no field of it.
inline bool names_a_plugin(std::string_view attribute) {
  return attribute == "plugin_version" || attribute == "plugin_namespace";
}

}  // namespace kiln::network
