#include "builder/portable.h"

#include <algorithm>

#include "builder/calibration.h"
#include "compiler/dump.h"
#include "passes/passes.h"

namespace kiln::builder {
namespace {

using Ranges = std::map<std::string, ExtentRange>;

void require_ordered(const std::string& input, const ExtentRange& range) {
  if (range.contains(range.opt)) return;
  throw Error(fmt::format("input '{}': {} is not a range", input, range),
              "give MIN:OPT:MAX, all of one rank and with MIN <= OPT <= MAX on every axis");
}

/// None if a profile leaves the input open.
std::optional<network::Range> union_of(const std::vector<Profile>& profiles, Ranges Profile::* kind,
                                       const std::string& input) {
  std::optional<network::Range> all;
  for (const Profile& profile : profiles) {
    if (!(profile.*kind).contains(input)) return std::nullopt;
    const ExtentRange& range = (profile.*kind).at(input);
    if (!all) all = {range.min, range.max};
    require(all->min.size() == range.min.size(), "input '{}' has ranges of different ranks", input);
    std::ranges::transform(all->min, range.min, all->min.begin(), std::ranges::min);
    std::ranges::transform(all->max, range.max, all->max.begin(), std::ranges::max);
  }
  return all;
}

void add_origins(const Graph& graph, std::set<std::string>& origins) {
  for (const auto& node : graph.nodes()) {
    origins.insert(node->origin.begin(), node->origin.end());
    for (const auto& [name, value] : node->attrs.entries()) {
      if (const auto* nested = std::get_if<GraphPtr>(&value)) add_origins(**nested, origins);
    }
  }
}

passes::PrecisionOptions precision_options(const GraphSettings& settings, const Graph& graph) {
  passes::PrecisionOptions options{
      .dtype = settings.precision, .tf32 = settings.tf32, .io_type = settings.io_type};
  for (const std::string& pattern : settings.keep_wide) options.layers.push_back({pattern, DType::F32});
  std::set<std::string> origins;
  if (!settings.layer_types.empty()) add_origins(graph, origins);
  for (const auto& [pattern, dtype, may_vanish] : settings.layer_types) {
    if (!may_vanish || origins.contains(pattern)) options.layers.push_back({pattern, dtype});
  }
  return options;
}

}  // namespace

network::LowerOptions lower_options(const GraphSettings& settings) {
  for (const Profile& profile : settings.profiles) {
    for (const auto& [input, range] : profile.shapes) require_ordered(input, range);
    for (const auto& [input, range] : profile.values) require_ordered(input, range);
  }
  network::LowerOptions options{.extra_outputs = settings.extra_outputs};
  for (const Profile& profile : settings.profiles) {
    for (const auto& [input, range] : profile.shapes)
      options.inputs[input].shape = union_of(settings.profiles, &Profile::shapes, input);
    for (const auto& [input, range] : profile.values)
      options.inputs[input].values = union_of(settings.profiles, &Profile::values, input);
  }
  return options;
}

GraphPtr make_portable(Graph graph, const GraphSettings& settings, const compiler::Phase& parent) {
  compiler::dump("lowered", graph);
  compiler::Phase phase(parent, "optimise the graph", narrows_layers(settings.quantization) ? 4 : 3);
  const auto advance = [&](std::string_view stage, Graph next) {
    graph = std::move(next);
    compiler::dump(stage, graph);
    phase.step();
  };
  advance("simplified", passes::simplify(graph));
  if (narrows_layers(settings.quantization))
    advance("quantized", passes::narrow_layers(graph, narrowing_of(settings)));
  advance("typed", passes::assign_precision(graph, precision_options(settings, graph)));
  advance("folded", passes::fold_weights(graph));
  return std::make_shared<Graph>(std::move(graph));
}

}  // namespace kiln::builder
