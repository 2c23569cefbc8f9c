#include "builder/settings_record.h"

#include <charconv>

#include "base/log.h"
#include "builder/calibration.h"
#include "kiln/names.h"
#include "kiln/version.h"

namespace kiln::builder {
namespace {

using Record = std::map<std::string, std::string>;

constexpr std::string_view kByName = "for";

void record_list(Record& record, std::string_view name, const std::vector<std::string>& items) {
  for (std::size_t i = 0; i < items.size(); ++i) record[fmt::format("{}.{}", name, i)] = items[i];
}

std::string recorded(const Record& record, const std::string& name) {
  const auto found = record.find(name);
  return found == record.end() ? "" : found->second;
}

std::vector<std::string> recorded_list(const Record& record, std::string_view name) {
  std::vector<std::string> items;
  while (true) {
    const auto found = record.find(fmt::format("{}.{}", name, items.size()));
    if (found == record.end()) return items;
    items.push_back(found->second);
  }
}

// Each reads as "f16 for NAME" or "f16 like PATTERN".
std::vector<LayerType> recorded_layer_types(const Record& record) {
  std::vector<LayerType> types;
  for (const std::string& text : recorded_list(record, "layer_type")) {
    const std::size_t first = text.find(' '), second = text.find(' ', first + 1);
    types.push_back({text.substr(second + 1), dtype_named(text.substr(0, first)).value_or(DType::F32),
                     text.substr(first + 1).starts_with(kByName)});
  }
  return types;
}

std::optional<std::string> refusal_of(const std::string& device, const compiler::Knobs& knobs) {
  try {
    compiler::open_backend(device, knobs);
    return std::nullopt;
  } catch (const Error& error) {
    return std::string(error.cause());
  }
}

/// A knob of another release, or one for a larger GPU, must not keep an engine from loading.
void add_usable_knobs(const compiler::Knobs& stored, DeviceSettings& settings) {
  compiler::Knobs all = settings.knobs;
  all.insert(stored.begin(), stored.end());
  if (all != settings.knobs && refusal_of(settings.device, all)) {
    std::erase_if(all, [&](const auto& knob) {
      if (settings.knobs.contains(knob.first)) return false;
      const std::optional<std::string> refusal = refusal_of(settings.device, {knob});
      if (refusal) log(LogLevel::Warning, "ignoring a knob that the engine was built with: {}", *refusal);
      return refusal.has_value();
    });
  }
  settings.knobs = std::move(all);
}

}  // namespace

runtime::EngineContents record_settings(const BuildSettings& settings) {
  Record record = {{"backend", compiler::backend_name(settings.device)},
                   {"level", std::to_string(settings.tuning.level)},
                   {"precision", std::string(name_of(settings.precision))},
                   {"release", std::string(version())},
                   {"tf32", settings.tf32 ? "on" : "off"}};
  if (settings.io_type) record["io_type"] = name_of(*settings.io_type);
  if (const auto limit = settings.tuning.workspace_limit) record["workspace_limit"] = std::to_string(*limit);
  if (settings.refittable) record["refittable"] = "on";
  const QuantizationConfig& quantization = settings.quantization;
  if (quantization.format != Quantization::None) record["quantization"] = name_of(quantization.format);
  if (quantization.prune) record["prune"] = "on";
  if (narrows_layers(quantization) && !quantization.cache.empty()) record["calibration"] = quantization.cache;
  record.insert(settings.notes.begin(), settings.notes.end());
  std::vector<std::string> layer_types;
  for (const auto& [pattern, dtype, may_vanish] : settings.layer_types)
    layer_types.push_back(fmt::format("{} {} {}", name_of(dtype), may_vanish ? kByName : "like", pattern));
  record_list(record, "layer_type", layer_types);
  record_list(record, "keep_wide", settings.keep_wide);
  record_list(record, "extra_output", settings.extra_outputs);
  return {.name = settings.name,
          .profiles = settings.profiles,
          .settings = std::move(record),
          .knobs = settings.knobs};
}

GraphSettings recorded_graph_settings(const runtime::EngineContents& contents) {
  const Record& record = contents.settings;
  return {.precision = dtype_named(recorded(record, "precision")).value_or(DType::F32),
          .tf32 = recorded(record, "tf32") == "on",
          .io_type = dtype_named(recorded(record, "io_type")),
          .keep_wide = recorded_list(record, "keep_wide"),
          .profiles = contents.profiles,
          .extra_outputs = recorded_list(record, "extra_output"),
          .layer_types = recorded_layer_types(record),
          .quantization = {
              .format = quantization_named(recorded(record, "quantization")).value_or(Quantization::None),
              .cache = recorded(record, "calibration"),
              .prune = record.contains("prune")}};
}

DeviceSettings completed_by(const runtime::EngineContents& contents, DeviceSettings settings) {
  if (recorded(contents.settings, "backend") == compiler::backend_name(settings.device))
    add_usable_knobs(contents.knobs, settings);
  const std::string limit = recorded(contents.settings, "workspace_limit");
  if (!limit.empty() && !settings.tuning.workspace_limit) {
    std::from_chars(limit.data(), limit.data() + limit.size(), settings.tuning.workspace_limit.emplace());
  }
  return settings;
}

}  // namespace kiln::builder
