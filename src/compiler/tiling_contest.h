// The choice between a schedule as it is and the same schedule tiled for the cache.
#pragma once

#include <functional>
#include <memory>

#include "compiler/plan.h"
#include "compiler/target_section.h"
#include "compiler/tune_settings.h"

namespace kiln::compiler {

/// A plan whose kernels are chosen and loaded, and whose weights are still on the host.
struct TunedPlan {
  std::unique_ptr<Plan> plan;
  TargetSection section;
};

/// Tunes a schedule, taking what the section holds as it is.
using PlanMaker = std::function<TunedPlan(Schedule schedule, const TargetSection& known)>;

/// The key of TargetSection::choices under which a tiled plan names the bytes of cache that it was tiled for.
inline constexpr const char* kTilingChoice = "tiling";

/// Takes the tiling of `known`, if that holds any choices, or else one from the caches. Failing those, it
/// makes a plan for each tiling that the settings allow, and times them beside the untiled one.
TunedPlan plan_with_best_tiling(Schedule whole, const Bindings& typical, const Backend& backend,
                                const TuneSettings& settings, const TargetSection& known,
                                const PlanMaker& make_plan);

}  // namespace kiln::compiler
