#include <nlohmann/json.hpp>

#include "check.h"
#include "commands.h"
#include "common/messages.h"
#include "common/report.h"
#include "common/search.h"
#include "common/timing.h"
#include "sample_inputs.h"

namespace kiln::command {
namespace {

using tools::Trial;

int run_trial(const Options& options) {
  const Job job = Job::prepare(options, Job::MissingInputs::MakeUp);
  const tools::Outcome outcome = test_route(job, options);
  tools::Measurement measurement{.accuracy_failed = !outcome.passed()};
  if (!outcome.fault.empty()) tools::fail("{}", outcome.fault);
  for (const tools::Outcome::Loss& loss : outcome.losses) measurement.losses[loss.output] = loss.value;
  Context context = job.warm_context();
  measurement.milliseconds = tools::median(tools::best_of_three_rounds(context, options.round_seconds)) * 1e3;
  job.engine.save(options.trial.engine_file);
  measurement.write(options.trial.result_file);
  return 0;
}

std::vector<std::string> trial_arguments(std::vector<std::string> arguments, const tools::TrialOrder& order) {
  std::erase(arguments, "--json");  // standard output is the parent's
  arguments.insert(arguments.begin() + 1,
                   {"--trial-route=" + order.route, "--trial-engine=" + order.engine_file.string(),
                    "--trial-result=" + order.result_file.string()});
  return arguments;
}

void tell_begin(const Trial& trial) {
  tools::tell(LogLevel::Info, fmt::format("trial {}: {}", trial.index, trial.route));
}

void tell_end(const Trial& trial) {
  const std::string outcome = trial.error.empty()
                                  ? fmt::format("{:.4g} ms{}", trial.measurement.milliseconds,
                                                trial.valid() ? "" : ", but over the limit on the loss")
                                  : trial.error;
  tools::tell(LogLevel::Info, fmt::format("trial {}: {}", trial.index, outcome));
}

tools::SearchRequest request_of(const Options& options) {
  if (options.model.empty() || options.search.expression.empty())
    tools::fail("give a model and --routes, or --continue");
  if (tools::Model::is_saved_engine(options.model)) tools::fail("tuning needs the ONNX file, not an engine");
  options.accuracy();  // once, and not in every trial
  const tools::Model model(options.model, options.builder_config());
  tools::SearchRequest request = options.search;
  request.engine_file = options.engine_destination();
  request.device = options.config.device;
  request.files = files_built_from(options, model);
  for (const auto& file : tools::parse_requests(options.inputs, model.inputs(), "input"))
    request.files.push_back(file.path);
  for (const auto& file : tools::parse_requests(options.references, model.outputs(), "output"))
    request.files.push_back(file.path);
  return request;
}

tools::SearchResult search(const Options& options) {
  const tools::SearchFront front{"kiln", trial_arguments, tell_begin, tell_end};
  if (!options.resumed_cache.empty()) return tools::continue_search(options.resumed_cache, front);
  const tools::SearchRequest request = request_of(options);
  std::filesystem::path cache_file = options.search_cache;
  if (cache_file.empty()) cache_file = request.engine_file.string() + ".jsonl";
  return tools::start_search(request, cache_file, front);
}

}  // namespace

int tune(const Options& options) {
  if (!options.trial.route.empty()) return run_trial(options);
  if (options.dry_run) {
    if (options.json) {
      fmt::print("{}", tools::json_text({{"routes", tools::routes_of(options.search)}}));
    } else {
      tools::print_routes(options.search);
    }
    return 0;
  }
  const auto [best, valid, total, file] = search(options);
  if (options.json) {
    fmt::print("{}", tools::json_text({{"file", file.string()},
                                       {"route", best.route},
                                       {"median_ms", best.measurement.milliseconds},
                                       {"losses", best.measurement.losses},
                                       {"trials", total},
                                       {"valid_trials", valid}}));
  } else {
    fmt::print("best of {} valid trials in {}: {} at {:.4g} ms\nsaved {}\n", valid, total, best.route,
               best.measurement.milliseconds, file.string());
  }
  return 0;
}

}  // namespace kiln::command
