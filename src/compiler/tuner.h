// Choosing, compiling and loading the kernels of all the regions in a build.
#pragma once

#include <vector>

#include "compiler/plan.h"
#include "compiler/progress.h"
#include "compiler/target_section.h"
#include "compiler/tune_settings.h"

namespace kiln::compiler {

/// The sizes of one graph, as far as a build knows them.
struct TuningSizes {
  /// Each gives a value to every symbol. The first is the typical one, and the rest are tuned for where they
  /// make a difference.
  std::vector<Bindings> buckets;
  /// The symbols whose values are only guesses. A kernel may not be run on those, since nothing promises that
  /// they fit together.
  Shape guessed;
  /// What the graph's checks demand of the other symbols.
  Shape conditions;
  /// After the buckets that were asked for, so many only fill the gaps between those, and get less effort.
  int fillers = 0;
  /// For the last so many, the cost model's choice is only checked.
  int untimed = 0;
};

struct TuningJob {
  const Region* region;
  const TuningSizes* sizes;
};

struct Tuned {
  std::vector<std::vector<Winner>> winners;  ///< for each job, as in StepPlan
  TargetSection section;
};

/// The jobs start with the first segment of the `outermost` graph. What `known` holds is taken as it is.
Tuned tune(const GraphPlan& outermost, const std::vector<TuningJob>& jobs, const Backend& backend,
           const TuneSettings& settings, const TargetSection& known, const Phase& parent);

}  // namespace kiln::compiler
