#include "tuning.h"

#include <nlohmann/json.hpp>

#include "common/report.h"
#include "common/routes.h"
#include "common/search.h"
#include "kiln/file.h"
#include "kiln/version.h"
#include "log.h"

namespace kiln::trtexec {
namespace {

using tools::Trial;

std::vector<std::string> trial_arguments(std::vector<std::string> arguments, const tools::TrialOrder& order) {
  arguments.insert(arguments.end(),
                   {"--setBuildRoute=" + order.route, "--saveEngine=" + order.engine_file.string(),
                    "--tuningResultFile=" + order.result_file.string()});
  return arguments;
}

void print_frame(std::string_view event, const Trial& trial) {
  fmt::print("&&&& TASK_{} [iter={}] BuildRoute = '{}'\n", event, trial.index, trial.route);
}

void print_end(const Trial& trial) {
  if (!trial.error.empty()) warn("Iteration {} failed: {}", trial.index, trial.error);
  print_frame(trial.valid() ? "END" : "ABORT", trial);
}

}  // namespace

void print_knobs(const std::string& name) {
  const std::vector<tools::Knob> knobs =
      name.empty() ? tools::all_knobs()
                   : std::vector{tools::knob_named(name.starts_with('-') ? name : "-" + name)};
  tools::Json options = tools::Json::array();
  for (const auto& [option, allowed, default_value, help] : knobs) {
    const std::string values = allowed.empty() ? "..." : fmt::format("[{}]", fmt::join(allowed, "|"));
    options.push_back({{"option", option},
                       {"allowed_values", fmt::format("{}={}", option, values)},
                       {"default_value", default_value},
                       {"help", help}});
  }
  fmt::print("{}", tools::json_text({{"tuner_version", version()}, {"tuner_options", options}}));
}

void tune(const Settings& settings) {
  tools::SearchRequest request = settings.search;
  if (!settings.route_file.empty()) request.expression = as_text(read_file(settings.route_file));
  request.engine_file = settings.save_engine;
  request.files = settings.files_read();
  if (settings.dry_run) return tools::print_routes(request);

  const tools::SearchFront front{"trtexec", trial_arguments,
                                 [](const Trial& trial) { print_frame("BEGIN", trial); }, print_end};
  const tools::SearchResult result = settings.resume
                                         ? tools::continue_search(settings.search_cache, front)
                                         : tools::start_search(request, settings.search_cache, front);
  info("Best iteration: {} (gpu_time_ms={:g})", result.best.route, result.best.measurement.milliseconds);
  info("Tuning summary: {} / {} iterations succeeded.", result.valid, result.total);
}

}  // namespace kiln::trtexec
