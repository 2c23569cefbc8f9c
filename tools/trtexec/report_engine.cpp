#include <nlohmann/json.hpp>
#include <numeric>

#include "common/report.h"
#include "common/timing.h"
#include "kiln/file.h"
#include "log.h"
#include "reports.h"

namespace kiln::trtexec {
namespace {

using tools::Json;

constexpr int kProfileIterations = 5;

std::string layer_name(const LayerInfo& layer, std::size_t index) {
  return fmt::format("{}_{}: {}", layer.op, index, fmt::join(layer.origins, " + "));
}

std::string type_title(DType dtype) {
  const std::map<DType, std::string> titles = {
      {DType::F32, "Float"}, {DType::F16, "Half"},  {DType::BF16, "BFloat16"}, {DType::I8, "Int8"},
      {DType::U8, "UInt8"},  {DType::I32, "Int32"}, {DType::I64, "Int64"},     {DType::Bool, "Bool"}};
  return titles.contains(dtype) ? titles.at(dtype) : type_word(dtype);
}

// Tensors between layers have no names of their own, and layouts that only their kernels know.
Json result_json(const std::vector<LayerInfo>& layers, std::size_t index) {
  const std::string type = type_title(layers[index].dtype);
  return {{"Name", fmt::format("result_{}", index)},
          {"Dimensions", layers[index].shape},
          {"Format/Datatype", type},
          {"Datatype", type}};
}

Json layer_json(const std::vector<LayerInfo>& layers, std::size_t index) {
  const LayerInfo& layer = layers[index];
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
  Json profiles = Json::array();
  bool gives_sizes = false;
  for (const Profile& profile : engine.profiles()) {
    gives_sizes = gives_sizes || profile.values.contains(port.name);
    Json& entry = profiles.emplace_back(Json{{"Format", "Row major linear"}});
    if (!profile.shapes.contains(port.name)) continue;
    const ExtentRange& range = profile.shapes.at(port.name);
    entry.update({{"MinShape", range.min}, {"OptShape", range.opt}, {"MaxShape", range.max}});
  }
  return {{"Name", port.name},        {"IOMode", mode},       {"DataType", type_title(port.dtype)},
          {"Dimensions", port.shape}, {"Location", "Device"}, {"IsShapeInferenceIO", gives_sizes},
          {"ProfileInfo", profiles}};
}

Json engine_json(const Engine& engine, const Settings& settings) {
  Json json = {{"Layers", Json::array()}, {"Bindings", Json::array()}, {"I/O Tensors", Json::array()}};
  const std::vector<LayerInfo> layers = engine.layers();
  for (std::size_t i = 0; i < layers.size() && settings.verbosity != "none"; ++i) {
    json["Layers"].push_back(settings.verbosity == "detailed" ? layer_json(layers, i)
                                                              : Json(layer_name(layers[i], i)));
  }
  for (const auto& [ports, mode] : {std::pair(engine.inputs(), "Input"), {engine.outputs(), "Output"}}) {
    for (const PortInfo& port : ports) {
      json["Bindings"].push_back(port.name);
      json["I/O Tensors"].push_back(port_json(engine, port, mode));
    }
  }
  return json;
}

void print_ranges(const Engine& engine) {
  for (std::size_t i = 0; i < engine.profiles().size(); ++i) {
    for (const PortInfo& input : engine.inputs()) {
      const auto& shapes = engine.profiles()[i].shapes;
      const ExtentRange range = shapes.contains(input.name)
                                    ? shapes.at(input.name)
                                    : ExtentRange{input.shape, input.shape, input.shape};
      info("Model input {} (profile {}): min={}, opt={}, max={}", input.name, i, shape_text(range.min),
           shape_text(range.opt), shape_text(range.max));
    }
  }
}

}  // namespace

void report_engine(const Engine& engine, const Settings& settings) {
  if (settings.dump_ranges) print_ranges(engine);
  if (!settings.dump_layers && settings.layers_file.empty()) return;
  const std::string text = tools::json_text(engine_json(engine, settings));
  if (settings.dump_layers) info("Layer Information:\n{}", text.substr(0, text.size() - 1));
  if (!settings.layers_file.empty()) write_file(settings.layers_file, text);
}

void report_profile(Context& context, const Settings& settings) {
  std::vector<LayerTime> layers;
  std::vector<std::vector<double>> samples;
  double total = 0;
  for (int iteration = 0; iteration < kProfileIterations; ++iteration) {
    layers = context.profile(1);
    samples.resize(layers.size());
    for (std::size_t i = 0; i < layers.size(); ++i) total += samples[i].emplace_back(layers[i].seconds * 1e3);
  }

  Json json = Json::array({{{"count", kProfileIterations}}});
  std::string text = fmt::format("=== Profile ({} iterations ) ===\n{:>12} {:>12} {:>12} {:>9}   Layer\n",
                                 kProfileIterations, "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
  const auto add_line = [&](double sum, double median, const std::string& name) {
    text += fmt::format("{:12.2f} {:12.4f} {:12.4f} {:9.1f}   {}", sum, sum / kProfileIterations, median,
                        total > 0 ? 100 * sum / total : 0, name);
  };
  double medians = 0;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const double sum = std::accumulate(samples[i].begin(), samples[i].end(), 0.0),
                 median = tools::median(samples[i]);
    const std::string name = layer_name(layers[i].layer, layers[i].position);
    medians += median;
    add_line(sum, median, name + "\n");
    json.push_back({{"name", name},
                    {"timeMs", sum},
                    {"averageMs", sum / kProfileIterations},
                    {"medianMs", median},
                    {"percentage", 100 * sum / total}});
  }
  add_line(total, medians, "Total");
  if (settings.dump_profile) info("{}", text);
  if (!settings.profile_file.empty()) write_file(settings.profile_file, tools::json_text(json));
}

}  // namespace kiln::trtexec
