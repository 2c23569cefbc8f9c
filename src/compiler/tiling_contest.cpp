#include "compiler/tiling_contest.h"

#include <algorithm>
#include <charconv>
#include <deque>

#include "base/hash.h"
#include "base/log.h"
#include "compiler/cache_tiling.h"
#include "compiler/choice_cache.h"
#include "compiler/rehearsal.h"
#include "compiler/size_rules.h"

namespace kiln::compiler {
namespace {

struct Tiling {
  i64 cache_bytes = 0;  ///< 0 for none
  Schedule schedule;

  std::string name() const { return std::to_string(cache_bytes); }
};

TunedPlan plan_of(Tiling tiling, const TargetSection& known, const PlanMaker& make_plan) {
  TunedPlan tuned = make_plan(std::move(tiling.schedule), known);
  if (tiling.cache_bytes > 0) tuned.section.choices[kTilingChoice] = {tiling.name()};
  return tuned;
}

i64 recorded_cache_bytes(const TargetSection& section) {
  const auto found = section.choices.find(kTilingChoice);
  i64 bytes = 0;
  if (found == section.choices.end() || found->second.empty()) return bytes;
  const std::string& text = found->second.front();
  std::from_chars(text.data(), text.data() + text.size(), bytes);
  return bytes;
}

/// Adds the distinct tilings for the whole limit, for half of it, and so on: one for each level.
void add_tilings(std::vector<Tiling>& tilings, const Bindings& typical, const Backend& backend,
                 const TuneSettings& settings) {
  i64 bytes = settings.tiling_l2_limit.value_or(backend.info().cache_bytes);
  for (int level = 0; level < settings.tiling_level && bytes > 0; ++level, bytes /= 2) {
    Schedule tiled = tile_for_cache(tilings.front().schedule, backend, typical, bytes);
    const auto same = [&](const Tiling& other) { return other.schedule.steps.size() == tiled.steps.size(); };
    if (std::ranges::none_of(tilings, same)) tilings.push_back({bytes, std::move(tiled)});
  }
}

ChoiceCache::Question question_of(const std::vector<Tiling>& tilings, const Bindings& typical,
                                  const DeviceInfo& device) {
  std::string text = fmt::format("tiling for {} on {}:", device.target, device.name);
  for (const Tiling& tiling : tilings) text += " " + tiling.name();
  const Schedule& whole = tilings.front().schedule;
  for (const Dim& symbol : input_symbols(*whole.graph)) text += fmt::format(" {}", symbol.evaluate(typical));
  for (const Step& step : whole.steps) text += step.control ? "" : step.region.key();
  return {digest(text), static_cast<int>(tilings.size())};
}

std::size_t fastest_plan(const std::vector<TunedPlan>& plans, const Backend& backend) {
  TestRig rig(backend);
  std::deque<Rehearsal> rehearsals;
  std::vector<std::unique_ptr<Batch>> batches;
  for (const TunedPlan& tuned : plans) {
    const GraphPlan& graph = tuned.plan->root;
    Lineup lineup;
    for (const int step : graph.memory.segments.front().launches)
      lineup.push_back(graph.steps[step].winners.front());
    batches.push_back(std::move(rehearsals.emplace_back(graph, backend, rig).batches_of({lineup}).front()));
  }
  return fastest_batch(rig.queue(), batches);
}

/// Gives the position of the winner too.
std::pair<TunedPlan, std::size_t> race(const std::vector<Tiling>& tilings, const Backend& backend,
                                       const PlanMaker& make_plan) {
  std::vector<TunedPlan> plans;
  TargetSection shared;  // most regions are the same in all
  for (const Tiling& tiling : tilings) {
    const TargetSection& section = plans.emplace_back(plan_of(tiling, shared, make_plan)).section;
    shared.choices.insert(section.choices.begin(), section.choices.end());
    shared.binaries.insert(section.binaries.begin(), section.binaries.end());
  }
  for (const Tiling& tiling : tilings)
    log(LogLevel::Debug, "tiled for {} bytes: {} steps", tiling.cache_bytes, tiling.schedule.steps.size());
  const std::size_t fastest = fastest_plan(plans, backend);
  return {std::move(plans[fastest]), fastest};
}

}  // namespace

TunedPlan plan_with_best_tiling(Schedule whole, const Bindings& typical, const Backend& backend,
                                const TuneSettings& settings, const TargetSection& known,
                                const PlanMaker& make_plan) {
  require(settings.tiling_level >= 0 && settings.tiling_level <= kHighestTilingLevel,
          "the tiling level must be 0 to {}, not {}", kHighestTilingLevel, settings.tiling_level);
  require(settings.tiling_l2_limit.value_or(0) >= 0, "the L2 limit for tiling must not be negative");
  if (const i64 bytes = recorded_cache_bytes(known); bytes > 0)
    return plan_of({bytes, tile_for_cache(whole, backend, typical, bytes)}, known, make_plan);

  std::vector<Tiling> tilings;
  tilings.push_back({0, std::move(whole)});
  const bool measuring = known.choices.empty() && settings.level > 0 && backend.info().can_run;
  if (measuring && settings.tiling_level > 0 &&
      all_hold(conditions_of(*tilings.front().schedule.graph, typical), typical)) {
    add_tilings(tilings, typical, backend, settings);
  }
  if (tilings.size() == 1) return plan_of(std::move(tilings.front()), known, make_plan);

  const DiskCache disk = settings.use_disk_cache ? DiskCache::of_user() : DiskCache();
  const ChoiceCache choices(backend.info(), settings.timing_cache, disk);
  const ChoiceCache::Question question = question_of(tilings, typical, backend.info());
  auto recalled = tilings.end();
  choices.recall(question, [&](std::string_view name) {
    recalled = std::ranges::find(tilings, name, &Tiling::name);
    return recalled != tilings.end();
  });
  if (recalled != tilings.end()) return plan_of(std::move(*recalled), known, make_plan);

  auto [plan, position] = race(tilings, backend, make_plan);
  choices.record(question, tilings[position].name());
  return std::move(plan);
}

}  // namespace kiln::compiler
