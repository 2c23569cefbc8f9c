#include "kiln/inspect.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "kiln/suggest.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;
using Layers = std::vector<LayerInfo>;

std::string text_of(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

std::string type_title(DType dtype) {
  static const std::map<DType, std::string> kTitles = {
      {DType::F32, "Float"}, {DType::F16, "Half"},  {DType::BF16, "BFloat16"}, {DType::I8, "Int8"},
      {DType::U8, "UInt8"},  {DType::I32, "Int32"}, {DType::I64, "Int64"},     {DType::Bool, "Bool"}};
  return kTitles.contains(dtype) ? kTitles.at(dtype) : std::string(name_of(dtype));
}

// Tensors between layers have no names of their own, and layouts that only their kernels know.
Json result_json(const Layers& layers, std::size_t index) {
  const std::string type = type_title(layers[index].dtype);
  return {{"Name", fmt::format("result_{}", index)},
          {"Dimensions", layers[index].shape},
          {"Format/Datatype", type},
          {"Datatype", type}};
}

Json layer_json(const Layers& layers, std::size_t index, Detail detail) {
  const LayerInfo& layer = layers[index];
  if (detail != Detail::Full) return detail == Detail::Names ? layer_name(layer, index) : "";
  Json inputs = Json::array();
  for (const int source : layer.sources) inputs.push_back(result_json(layers, source));
  std::string metadata;
  for (const std::string& origin : layer.origins) metadata += fmt::format("[ONNX Layer: {}]", origin);
  return {{"Name", layer_name(layer, index)},
          {"LayerType", layer.op},
          {"Inputs", inputs},
          {"Outputs", Json::array({result_json(layers, index)})},
          {"TacticName", layer.tactic},
          {"Metadata", metadata}};
}

Json port_json(const Engine& engine, const PortInfo& port, const char* mode) {
  const PortFormat format = engine.format(port.name);
  Json profiles = Json::array();
  for (const Profile& profile : engine.profiles()) {
    Json& entry = profiles.emplace_back(Json{{"Format", format.description()}});
    if (!profile.shapes.contains(port.name)) continue;
    const ExtentRange& range = profile.shapes.at(port.name);
    entry.update({{"MinShape", format.model_shape(range.min)},
                  {"OptShape", format.model_shape(range.opt)},
                  {"MaxShape", format.model_shape(range.max)}});
  }
  const bool gives_sizes = std::ranges::count(engine.size_inputs(), port.name) > 0;
  return {{"Name", port.name},
          {"IOMode", mode},
          {"DataType", type_title(port.dtype)},
          {"Dimensions", format.model_shape(port.shape)},
          {"Location", gives_sizes ? "Host" : "Device"},
          {"IsShapeInferenceIO", gives_sizes},
          {"ProfileInfo", profiles}};
}

Layers layers_of(const Engine& engine, Context* context) {
  return context ? context->layers() : engine.layers();
}

}  // namespace

std::string_view name_of(Detail detail) {
  return std::array{"none", "names", "full"}.at(static_cast<std::size_t>(detail));
}

int binding_index(const Engine& engine, std::string_view name, int profile) {
  require(profile >= 0 && profile < std::max<int>(1, engine.profiles().size()),
          "the engine has no profile {}", profile);
  std::vector<std::string> names = names_of(engine.inputs());
  std::ranges::copy(names_of(engine.outputs()), std::back_inserter(names));
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw Error(fmt::format("the model has no input or output named '{}'", name), suggest(name, names));
  return static_cast<int>(profile * std::ssize(names) + (found - names.begin()));
}

int binding_index(const Engine& engine, int input, int profile) {
  require(input >= 0 && input < engine.inputs().size(), "the engine has no input {}", input);
  return binding_index(engine, engine.inputs()[input].name, profile);
}

std::string layer_name(const LayerInfo& layer, std::size_t position) {
  return fmt::format("{}_{}: {}", layer.op, position, fmt::join(layer.origins, " + "));
}

std::vector<std::string> layers_as_lines(const Engine& engine, Detail detail, Context* context) {
  std::vector<std::string> lines;
  for (const LayerInfo& layer : layers_of(engine, context)) {
    std::string line = detail == Detail::None ? "" : layer_name(layer, lines.size());
    if (detail == Detail::Full) {
      line += fmt::format(", tactic: {}, reads: {}, result: {} {}", layer.tactic, layer.sources, layer.dtype,
                          shape_text(layer.shape));
    }
    std::ranges::replace(line, '\n', ' ');
    lines.push_back(std::move(line));
  }
  return lines;
}

std::vector<std::string> layers_as_json(const Engine& engine, Detail detail, Context* context) {
  const Layers layers = layers_of(engine, context);
  std::vector<std::string> texts;
  for (std::size_t i = 0; i < layers.size(); ++i) texts.push_back(text_of(layer_json(layers, i, detail)));
  return texts;
}

std::string engine_as_json(const Engine& engine, Detail detail, Context* context) {
  Json json = {{"Layers", Json::array()}, {"Bindings", Json::array()}, {"I/O Tensors", Json::array()}};
  const Layers layers = layers_of(engine, context);
  for (std::size_t i = 0; i < layers.size() && detail != Detail::None; ++i)
    json["Layers"].push_back(layer_json(layers, i, detail));
  for (const auto& [ports, mode] : {std::pair(engine.inputs(), "Input"), {engine.outputs(), "Output"}}) {
    for (const PortInfo& port : ports) {
      json["Bindings"].push_back(port.name);
      json["I/O Tensors"].push_back(port_json(engine, port, mode));
    }
  }
  return text_of(json);
}

}  // namespace kiln
