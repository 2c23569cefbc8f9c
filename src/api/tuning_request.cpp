// Requests and answers are engine files, so they are checked as those are.
#include "kiln/tuning_request.h"

#include <algorithm>
#include <charconv>

#include "api/access.h"
#include "base/error.h"
#include "kiln/file.h"

namespace kiln {
namespace {

using runtime::EngineContents;
using Settings = std::map<std::string, std::string>;

constexpr const char* kTimingCache = "request.timing_cache";
constexpr const char* kTilingLevel = "request.tiling_level";
constexpr const char* kTilingLimit = "request.tiling_l2_limit";

const std::map<std::string, int DeviceConfig::*> kNumbers = {
    {"request.level", &DeviceConfig::level},
    {"request.max_candidates", &DeviceConfig::max_candidates},
    {"request.timing_iterations", &DeviceConfig::timing_iterations},
};

void write_config(const DeviceConfig& config, EngineContents& request) {
  Settings& settings = request.settings;
  for (const auto& [name, member] : kNumbers) settings[name] = std::to_string(config.*member);
  if (config.tiling_level) settings[kTilingLevel] = std::to_string(*config.tiling_level);
  if (config.tiling_l2_limit) settings[kTilingLimit] = std::to_string(*config.tiling_l2_limit);
  settings["request.device"] = config.device;
  settings["request.tactics"] = config.tactics;
  settings["request.use_cache"] = config.use_cache ? "on" : "off";
  settings[kTimingCache] = config.timing_cache ? config.timing_cache->serialize() : "";
  request.knobs = config.knobs;
}

DeviceConfig read_config(EngineContents request) {
  Settings& settings = request.settings;
  require(settings.contains("request.device"), "this is an engine, and not a request to tune one");
  DeviceConfig config{.device = settings["request.device"],
                      .knobs = request.knobs,
                      .tactics = settings["request.tactics"],
                      .use_cache = settings["request.use_cache"] == "on",
                      .timing_cache = std::make_shared<TimingCache>()};
  const auto read = [&](const std::string& name, auto& number) {
    const std::string& text = settings[name];
    std::from_chars(text.data(), text.data() + text.size(), number);
  };
  for (const auto& [name, member] : kNumbers) read(name, config.*member);
  if (settings.contains(kTilingLevel)) read(kTilingLevel, config.tiling_level.emplace());
  if (settings.contains(kTilingLimit)) read(kTilingLimit, config.tiling_l2_limit.emplace());
  config.timing_cache->merge(settings[kTimingCache]);
  return config;
}

EngineContents parse(std::string_view bytes, std::string_view source) {
  return runtime::parse_engine(builder::aligned_copy(bytes), source);
}

}  // namespace

Tensor tuning_request(const Engine& engine, const DeviceConfig& there) {
  if (engine.is_deferred()) {
    throw Error("this engine is compiled at its first run, so it cannot be tuned ahead of that",
                "copy it to the other machine and run it there");
  }
  EngineContents request = Access::contents(engine)->contents();
  request.sections.clear();
  write_config(there, request);
  return runtime::serialize_engine(request);
}

Tensor answer_tuning_request(std::string_view request) {
  const DeviceConfig config = read_config(parse(request, "the request"));
  const Engine engine = load_bytes(request, config);
  return runtime::serialize_engine({.graph = std::make_shared<Graph>(),
                                    .settings = {{"backend", compiler::backend_name(config.device)},
                                                 {"level", std::to_string(config.level)},
                                                 {kTimingCache, config.timing_cache->serialize()}},
                                    .knobs = config.knobs,
                                    .sections = Access::contents(engine)->contents().sections});
}

Engine with_tuning_answer(const Engine& engine, std::string_view answer, TimingCache* timing_cache) {
  EngineContents tuned = parse(answer, "the answer");
  require(tuned.sections.size() == 1 && tuned.settings.contains(kTimingCache),
          "this is an engine, and not the answer to a request to tune one");
  const std::string choices = tuned.settings.extract(kTimingCache).mapped();
  if (timing_cache != nullptr) timing_cache->merge(choices);

  const runtime::EnginePtr original = Access::contents(engine);
  EngineContents contents = original->contents();
  std::erase_if(contents.sections,
                [&](const auto& section) { return section.target == tuned.sections[0].target; });
  contents.sections.push_back(std::move(tuned.sections[0]));
  // Loading must choose the same knobs, or the section would not be the one that it looks for.
  contents.knobs = tuned.knobs;
  for (const auto& [name, value] : tuned.settings) contents.settings[name] = value;
  const compiler::Phase phase(ProgressMonitor(), "add the target", 0);
  builder::DeviceSettings settings = Access::state(engine).settings();
  settings.tuning.level = 0;
  return Access::wrap(
      builder::engine_of_graph(std::move(contents), original->shared_backend(), settings, phase), settings);
}

}  // namespace kiln
