#include <nlohmann/json.hpp>
#include <numeric>

#include "common/report.h"
#include "common/timing.h"
#include "kiln/file.h"
#include "kiln/inspect.h"
#include "log.h"
#include "reports.h"

namespace kiln::trtexec {
namespace {

using tools::Json;

constexpr int kProfileIterations = 5;

void print_ranges(const Engine& engine) {
  for (std::size_t i = 0; i < engine.profiles().size(); ++i) {
    for (const PortInfo& input : engine.inputs()) {
      const auto& shapes = engine.profiles()[i].shapes;
      const ExtentRange range = shapes.contains(input.name)
                                    ? shapes.at(input.name)
                                    : ExtentRange{input.shape, input.shape, input.shape};
      const auto text = [&](const Extents& stored) {
        return shape_text(engine.format(input.name).model_shape(stored));
      };
      info("Model input {} (profile {}): min={}, opt={}, max={}", input.name, i, text(range.min),
           text(range.opt), text(range.max));
    }
  }
}

}  // namespace

void report_engine(const Engine& engine, const Settings& settings) {
  if (settings.dump_ranges) print_ranges(engine);
  if (!settings.dump_layers && settings.layers_file.empty()) return;
  const Detail detail = settings.verbosity == "detailed" ? Detail::Full
                        : settings.verbosity == "none"   ? Detail::None
                                                         : Detail::Names;
  const std::string text = engine_as_json(engine, detail) + "\n";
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
