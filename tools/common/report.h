// Engines, layers and tensors described for people and for programs.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "kiln/engine.h"

namespace kiln::tools {

using Json = nlohmann::ordered_json;

/// Indented. Bytes that are not UTF-8, which a model's names may hold, are replaced.
std::string json_text(const Json& json);

/// As in "cuda:0, NVIDIA H100".
std::string device_text(const Device& device);
/// The source layers, shortened to a line.
std::string origins_text(const LayerInfo& layer);

/// Lays rows out in columns. `alignment` has a < or a > for each.
std::string table_text(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

/// Device, settings, targets, inputs, outputs, profiles and memory.
std::string engine_text(const Engine& engine);
/// Those, and the layers.
Json engine_json(const Engine& engine);

std::string layers_text(const std::vector<LayerInfo>& layers);
std::string profile_text(const std::vector<LayerTime>& times);
Json profile_json(const std::vector<LayerTime>& times);

/// Each tensor's type and shape, and its values or their statistics.
std::string tensors_text(const std::vector<NamedTensor>& tensors);
Json tensors_json(const std::vector<NamedTensor>& tensors);

}  // namespace kiln::tools
