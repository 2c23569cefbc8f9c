#include "compiler/retarget.h"

#include <algorithm>
#include <deque>

#include "compiler/dump.h"
#include "compiler/size_buckets.h"
#include "compiler/size_rules.h"
#include "compiler/tiling_contest.h"
#include "compiler/tuner.h"
#include "compiler/weights.h"
#include "ir/ops.h"

namespace kiln::compiler {
namespace {

/// For a size that depends on data.
constexpr i64 kGuessedExtent = 64;

void guess(const Dim& symbol, TuningSizes& sizes, const Dim& value = kGuessedExtent) {
  if (!symbol.as_symbol() || all_bound(symbol, sizes.buckets.front())) return;
  const Bounds bounds = symbol.bounds();
  for (Bindings& bucket : sizes.buckets) {
    bucket.set(symbol, std::clamp(value.evaluate(bucket), bounds.low, bounds.high));
  }
  sizes.guessed.push_back(symbol);
}

/// Schedules a graph and those nested in it, and lists their regions for the tuner.
class Planner {
 public:
  Planner(Plan& plan, const FusionPolicy& policy) : plan_(plan), policy_(policy) {}

  void add(Schedule steps, TuningSizes outer, GraphPlan& result) {
    result.schedule = std::move(steps);
    dump("schedule", result.schedule);
    result.memory = plan_memory(result.schedule);
    const TuningSizes& sizes =
        sizes_.emplace_back(with_own_symbols(*result.schedule.graph, std::move(outer)));
    result.typical = sizes.buckets.front();
    result.steps.resize(result.schedule.steps.size());
    for (int index = 0; index < result.steps.size(); ++index) {
      const Step& step = result.schedule.steps[index];
      StepPlan& planned = result.steps[index];
      planned.id = plan_.steps.size();
      plan_.steps.push_back({&result, index});
      if (step.control) {
        add_nested(*step.control, sizes, planned);
      } else {
        planned.footprint = footprint(step.region);
        planned.result_count = result_count(step.region);
        jobs_.push_back({&step.region, &sizes});
        regions_.push_back(&planned);
      }
    }
  }

  const std::vector<TuningJob>& jobs() const { return jobs_; }
  void set_winners(std::vector<std::vector<Winner>> winners) const {
    for (std::size_t job = 0; job < winners.size(); ++job) regions_[job]->winners = std::move(winners[job]);
  }

 private:
  static TuningSizes with_own_symbols(const Graph& graph, TuningSizes sizes) {
    for (const Dim& condition : conditions_of(graph, sizes.buckets.front())) {
      if (!uses_any(condition, sizes.guessed)) sizes.conditions.push_back(condition);
    }
    for (const auto& node : graph.nodes()) {
      if (!node->attrs.has("defines")) continue;
      for (const Dim& symbol : node->attrs.dims("defines")) guess(symbol, sizes);
    }
    return sizes;
  }

  void add_nested(const Node& control, const TuningSizes& outer, StepPlan& step) {
    std::vector<const char*> names;
    if (control.is(ops::kIf)) names = {"then", "else"};
    if (control.is(ops::kLoop)) names = {"body"};
    step.nested.resize(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Graph& graph = *control.attrs.graph(names[i]);
      TuningSizes sizes = outer;
      // In both ops, the nested graph's inputs line up with the operands after the first.
      for (std::size_t input = 0; input < graph.inputs().size(); ++input) {
        const Shape& shape = graph.inputs()[input].value.shape();
        for (int axis = 0; axis < shape.size(); ++axis) {
          guess(shape[axis], sizes, max(control.inputs[input + 1].dim(axis), 1));
        }
      }
      add(schedule(graph, policy_), std::move(sizes), step.nested[i]);
    }
  }

  Plan& plan_;
  const FusionPolicy& policy_;
  std::deque<TuningSizes> sizes_;
  std::vector<TuningJob> jobs_;
  std::vector<StepPlan*> regions_;
};

bool uses_run_count(const Graph& graph) {
  Shape dims;
  for (const auto& node : graph.nodes()) {
    for_each_dim(*node, [&](const Dim& dim) {
      if (!dim.is_static()) dims.push_back(dim);
    });
  }
  return std::ranges::any_of(symbols_in(dims), [](const Dim& symbol) {
    return symbol.as_symbol()->name == run_count_symbol().as_symbol()->name;
  });
}

}  // namespace

Retargeted retarget(const Graph& portable, const std::vector<Bindings>& sizes, const Backend& backend,
                    const TuneSettings& settings, const TargetSection& known, const Phase& parent) {
  Phase phase(parent, "plan for " + backend.info().name, 3);
  Schedule whole;
  TuningSizes outermost{sizes};
  bool counts_runs = false;
  {
    Phase scheduling(phase, "prepare and schedule", 2);
    const Graph prepared = backend.prepare(portable);
    dump("prepared", prepared);
    scheduling.step();

    fill_gaps(prepared, outermost);
    if (!backend.info().shares_host_memory) add_likely_sizes(prepared, outermost);
    counts_runs = uses_run_count(prepared);
    if (counts_runs) {
      for (Bindings& bucket : outermost.buckets) bucket.set(run_count_symbol(), 0);
    }
    whole = schedule(prepared, backend);
    scheduling.step();
  }
  phase.step();

  const auto plan_of = [&](Schedule steps, const TargetSection& at_hand) {
    auto plan = std::make_unique<Plan>();
    plan->uses_run_count = counts_runs;
    Planner planner(*plan, backend);
    planner.add(std::move(steps), outermost, plan->root);
    Tuned tuned = tune(plan->root, planner.jobs(), backend, settings, at_hand, phase);
    planner.set_winners(std::move(tuned.winners));
    return TunedPlan{std::move(plan), std::move(tuned.section)};
  };
  TunedPlan chosen =
      plan_with_best_tiling(std::move(whole), outermost.buckets.front(), backend, settings, known, plan_of);
  phase.step();

  if (backend.info().can_run) upload_weights(*chosen.plan, backend);
  phase.step();
  return {std::move(chosen.plan), std::move(chosen.section)};
}

}  // namespace kiln::compiler
