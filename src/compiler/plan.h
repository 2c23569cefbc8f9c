// A graph made ready for one device: all that a context needs to run it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/backend.h"
#include "compiler/memory_plan.h"

namespace kiln::compiler {

/// The candidate that won for one size of a region.
struct Winner {
  std::string name;
  Dim guard = 1;
  Dim workspace_bytes = 0;
  std::shared_ptr<const Kernel> kernel;  ///< null in a plan for a device that is not there
  /// The footprint() at which it won; 0 for the fallback.
  i64 footprint = 0;
  i64 results = 0;  ///< the result_count() there
};

/// How many elements the region's buffers hold, weights aside: with result_count(), the measure by which
/// sizes are near or far.
Dim footprint(const Region& region);
/// How many results the region computes. With none, it is not launched.
Dim result_count(const Region& region);

struct GraphPlan;

/// What is added to a Step.
struct StepPlan {
  /// Of a region: the winner at the typical sizes, those at other sizes, and last, if the first has a guard,
  /// one that has none.
  std::vector<Winner> winners;
  Dim footprint;
  Dim result_count;
  /// Its position in Plan::steps, by which a fault names it.
  u32 id = 0;
  /// Of a control step: an if's two branches, or a loop's body.
  std::vector<GraphPlan> nested;

  /// Of those whose guards allow, the one that won at the size nearest to these.
  const Winner& winner_for(const Bindings& sizes) const;
};

struct GraphPlan {
  Schedule schedule;
  MemoryPlan memory;
  std::vector<StepPlan> steps;
  /// By buffer: where a constant is on the device, if anything reads it there.
  std::vector<void*> constants;
  /// A value for every symbol; those that depend on data are guesses.
  Bindings typical;
};

struct Plan {
  struct StepRef {
    const GraphPlan* graph;
    int index;

    const Step& step() const { return graph->schedule.steps[index]; }
    const StepPlan& plan() const { return graph->steps[index]; }
  };

  GraphPlan root;
  /// The steps of all graphs, each control step before those nested in it.
  std::vector<StepRef> steps;
  /// Keeps GraphPlan::constants alive.
  std::vector<std::shared_ptr<void>> weights;
  bool uses_run_count = false;
};

}  // namespace kiln::compiler
