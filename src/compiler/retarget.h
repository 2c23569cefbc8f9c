// From a portable graph to a plan for one device: the one entry point of both the builder and the runtime.
#pragma once

#include <memory>
#include <vector>

#include "compiler/plan.h"
#include "compiler/progress.h"
#include "compiler/target_section.h"
#include "compiler/tune_settings.h"

namespace kiln::compiler {

struct Retargeted {
  std::unique_ptr<const Plan> plan;
  TargetSection section;
};

/// `sizes` give values to the symbols of the graph's inputs: the typical ones first, and then others that are
/// worth tuning for. Whatever `known` holds for this back end is neither tuned nor compiled again.
Retargeted retarget(const Graph& portable, const std::vector<Bindings>& sizes, const Backend& backend,
                    const TuneSettings& settings, const TargetSection& known, const Phase& parent);

}  // namespace kiln::compiler
