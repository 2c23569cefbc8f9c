#include "common/report.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "common/messages.h"
#include "kiln/calibration.h"

namespace kiln::tools {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr std::int64_t kMostValuesShown = 16;
constexpr std::size_t kOriginsWidth = 70;

struct Statistics {
  double min = std::numeric_limits<double>::infinity(), max = -min, mean = 0;
  std::int64_t not_finite = 0;
};

template <class T>
Statistics statistics_of(std::span<T> values) {
  Statistics result;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      ++result.not_finite;
      continue;
    }
    result.min = std::min(result.min, value);
    result.max = std::max(result.max, value);
    result.mean += value;
  }
  result.mean /= static_cast<double>(values.size() - result.not_finite);
  return result;
}

Statistics statistics_of(const Tensor& tensor) {
  if (bits_of(tensor.dtype()) <= 16 || tensor.dtype() == DType::F32) {
    return statistics_of(tensor.converted(DType::F32).elements<float>());
  }
  return statistics_of(tensor.converted(DType::F64).elements<double>());
}

Json ports_json(const std::vector<PortInfo>& ports) {
  Json json = Json::array();
  for (const PortInfo& port : ports) {
    json.push_back({{"name", port.name},
                    {"dtype", name_of(port.dtype)},
                    {"shape", port.shape},
                    {"size_names", port.size_names},
                    {"sequence", port.sequence},
                    {"optional", port.optional}});
  }
  return json;
}

Json ranges_json(const std::map<std::string, ExtentRange>& ranges) {
  Json json = Json::object();
  for (const auto& [name, range] : ranges)
    json[name] = {{"min", range.min}, {"opt", range.opt}, {"max", range.max}};
  return json;
}

Json layer_json(const LayerInfo& layer) {
  return {{"op", layer.op},       {"tactic", layer.tactic},   {"dtype", name_of(layer.dtype)},
          {"shape", layer.shape}, {"sources", layer.sources}, {"origins", layer.origins},
          {"flops", layer.flops}, {"bytes", layer.bytes}};
}

/// Without the ranges, which would fill pages.
std::map<std::string, std::string> short_settings(const Engine& engine) {
  std::map<std::string, std::string> settings = engine.settings();
  settings.erase("calibration");
  return settings;
}

Json quantization_json(const Engine& engine) {
  const std::optional<QuantizationReport> report = quantization_report(engine);
  if (!report) return nullptr;
  return {{"layers", report->layers},
          {"quantized_layers", report->quantized_layers},
          {"error", report->error ? Json(*report->error) : Json()}};
}

}  // namespace

std::string json_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string device_text(const Device& device) {
  return fmt::format("{}, {}", device.name(), device.description());
}

std::string origins_text(const LayerInfo& layer) {
  std::string text;
  for (std::size_t i = 0; i < layer.origins.size(); ++i) {
    if (i > 0 && text.size() + layer.origins[i].size() > kOriginsWidth) {
      return fmt::format("{} and {} more", text, layer.origins.size() - i);
    }
    text += (i > 0 ? ", " : "") + layer.origins[i];
  }
  return text;
}

std::string table_text(const Rows& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += alignment[i] == '>' ? fmt::format("{:>{}}  ", row[i], widths[i])
                                  : fmt::format("{:<{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string engine_text(const Engine& engine) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : short_settings(engine))
    settings.push_back(fmt::format("{}={}", name, value));
  Rows rows = {{"device", device_text(engine.device())},
               {"settings", fmt::format("{}", fmt::join(settings, " "))}};
  if (const std::optional<QuantizationReport> report = quantization_report(engine)) {
    rows.push_back({"quantised", fmt::format("{} of {} products", report->quantized_layers, report->layers)});
    rows.push_back({"error", report->error ? fmt::format("{:.3g} on the samples, relative", *report->error)
                                           : "not measured, since there were no samples"});
  }
  for (const std::string& target : engine.targets()) rows.push_back({"target", target});
  for (const PortInfo& port : engine.inputs()) rows.push_back({"input", port.name + ": " + type_text(port)});
  for (const PortInfo& port : engine.outputs())
    rows.push_back({"output", port.name + ": " + type_text(port)});
  for (std::size_t i = 0; i < engine.profiles().size(); ++i) {
    const Profile& profile = engine.profiles()[i];
    const std::string label = engine.profiles().size() > 1 ? fmt::format("profile {}", i) : "range";
    for (const auto& [name, range] : profile.shapes)
      rows.push_back({label, fmt::format("{}: {}", name, range)});
    for (const auto& [name, range] : profile.values) {
      rows.push_back({label, fmt::format("{}: values {}", name, range)});
    }
  }
  if (engine.is_deferred()) {
    rows.push_back({"layers", "compiled at the first run, since the inputs decide ranks, axes or sequences"});
  } else {
    rows.push_back({"layers", std::to_string(engine.layers().size())});
    rows.push_back(
        {"memory", fmt::format("{} of weights, {} of intermediate values", size_text(engine.weight_bytes()),
                               size_text(engine.arena_bytes()))});
  }
  return table_text(rows, "<<");
}

Json engine_json(const Engine& engine) {
  Json profiles = Json::array(), layers = Json::array();
  for (const Profile& profile : engine.profiles()) {
    profiles.push_back({{"shapes", ranges_json(profile.shapes)}, {"values", ranges_json(profile.values)}});
  }
  for (const LayerInfo& layer : engine.layers()) layers.push_back(layer_json(layer));
  return {{"name", engine.name()},
          {"device", engine.device().name()},
          {"device_description", engine.device().description()},
          {"settings", short_settings(engine)},
          {"quantization", quantization_json(engine)},
          {"targets", engine.targets()},
          {"inputs", ports_json(engine.inputs())},
          {"outputs", ports_json(engine.outputs())},
          {"profiles", profiles},
          {"weight_bytes", engine.weight_bytes()},
          {"arena_bytes", engine.arena_bytes()},
          {"deferred", engine.is_deferred()},
          {"layers", layers}};
}

std::string layers_text(const std::vector<LayerInfo>& layers) {
  Rows rows = {{"#", "op", "type", "result", "GFLOP", "traffic", "tactic", "source layers"}};
  for (const LayerInfo& layer : layers) {
    rows.push_back({std::to_string(rows.size() - 1), layer.op, std::string(name_of(layer.dtype)),
                    shape_text(layer.shape), fmt::format("{:.3f}", layer.flops / 1e9), size_text(layer.bytes),
                    layer.tactic, origins_text(layer)});
  }
  return table_text(rows, "><<<>><<");
}

std::string profile_text(const std::vector<LayerTime>& times) {
  double total = 0, total_floor = 0;
  for (const LayerTime& time : times) {
    total += time.seconds;
    total_floor += time.floor_seconds;
  }
  const auto micros = [](double seconds) { return fmt::format("{:.1f}", seconds * 1e6); };
  const auto share = [](double part, double whole) {
    return whole > 0 ? fmt::format("{:.0f}%", 100 * part / whole) : "-";
  };
  Rows rows = {{"#", "us", "share", "floor us", "of floor", "op", "tactic", "source layers"}};
  for (const auto& [layer, seconds, floor, position] : times) {
    rows.push_back({std::to_string(position), micros(seconds), share(seconds, total), micros(floor),
                    share(floor, seconds), layer.op, layer.tactic, origins_text(layer)});
  }
  rows.push_back({"all", micros(total), share(total, total), micros(total_floor), share(total_floor, total)});
  return table_text(rows, ">>>>><<<");
}

Json profile_json(const std::vector<LayerTime>& times) {
  Json json = Json::array();
  for (const LayerTime& time : times) {
    json.push_back(layer_json(time.layer));
    json.back()["ms"] = time.seconds * 1e3;
    json.back()["floor_ms"] = time.floor_seconds * 1e3;
  }
  return json;
}

std::string tensors_text(const std::vector<NamedTensor>& tensors) {
  Rows rows;
  for (const auto& [name, tensor] : tensors) {
    std::string values;
    if (tensor.size() > kMostValuesShown) {
      const Statistics s = statistics_of(tensor);
      values = fmt::format("min {:.6g}, max {:.6g}, mean {:.6g}", s.min, s.max, s.mean);
      if (s.not_finite > 0) values += fmt::format(", {} NaN or infinite", s.not_finite);
      if (s.not_finite == tensor.size()) values = "all NaN or infinite";
    } else if (is_float(tensor.dtype()) || tensor.dtype() == DType::U64) {
      values = fmt::format("{:.6g}", fmt::join(tensor.to_doubles(), " "));
    } else {
      values = fmt::format("{}", fmt::join(tensor.to_integers(), " "));
    }
    rows.push_back({name, type_text(tensor), values});
  }
  return table_text(rows, "<<<");
}

Json tensors_json(const std::vector<NamedTensor>& tensors) {
  Json json = Json::array();
  for (const auto& [name, tensor] : tensors) {
    const Statistics s = statistics_of(tensor);
    json.push_back({{"name", name},
                    {"dtype", name_of(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"min", s.min},
                    {"max", s.max},
                    {"mean", s.mean},
                    {"not_finite", s.not_finite}});
  }
  return json;
}

}  // namespace kiln::tools
