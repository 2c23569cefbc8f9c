// An engine's layers and ports as text, in the JSON schema of TensorRT's inspector.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kiln/context.h"

namespace kiln {

/// How much is told of a layer: nothing, its name, or also its kernel, sources and result.
enum class Detail : std::uint8_t { None, Names, Full };
/// "none", "names" or "full".
std::string_view name_of(Detail detail);

/// The place of a port in a list that holds, for each profile in turn, the inputs and then the outputs.
/// Throws Error for an unknown name or profile.
int binding_index(const Engine& engine, std::string_view name, int profile = 0);
int binding_index(const Engine& engine, int input, int profile = 0);

/// For the layer at that position of Engine::layers(), and unique there.
std::string layer_name(const LayerInfo& layer, std::size_t position);

// These show the shapes that the engine is tuned for, or else those that are set in `context`.

/// One entry for each of Engine::layers().
std::vector<std::string> layers_as_lines(const Engine& engine, Detail detail = Detail::Full,
                                         Context* context = nullptr);
std::vector<std::string> layers_as_json(const Engine& engine, Detail detail = Detail::Full,
                                        Context* context = nullptr);

std::string engine_as_json(const Engine& engine, Detail detail = Detail::Full, Context* context = nullptr);

}  // namespace kiln
