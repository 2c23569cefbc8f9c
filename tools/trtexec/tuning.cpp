#include "tuning.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/report.h"
#include "common/routes.h"
#include "common/search.h"
#include "common/tensor_files.h"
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

tools::Json files_json(const Settings& settings, Pairs Sample::* kind) {
  tools::Json json = tools::Json::array();
  for (const Sample& sample : settings.samples) {
    tools::Json& files = json.emplace_back(tools::Json::object());
    for (const auto& [name, path] : (sample.*kind).entries()) files[name] = absolute(path_of(path)).string();
  }
  return json;
}

// What programs that read trtexec's record expect in its first line.
std::string description(const Settings& settings, const std::vector<std::string>& words) {
  std::vector<std::string> quoted, defaults;
  std::ranges::transform(words, back_inserter(quoted), tools::shell_word);
  for (const tools::Knob& knob : tools::all_knobs()) {
    if (!knob.default_value.empty()) defaults.push_back(knob.name + "=" + knob.default_value);
  }
  const Comparison& comparison = settings.comparison;
  const std::string engine = settings.save_engine.empty() ? "" : absolute(settings.save_engine).string();
  return tools::json_text(
      {{"accuracy_algorithm", settings.algorithm},
       {"accuracy_parameter",
        {{"atol", comparison.atol}, {"rtol", comparison.rtol}, {"epsilon", settings.threshold}}},
       {"command_line", fmt::to_string(fmt::join(quoted, " "))},
       {"default_build_route", fmt::to_string(fmt::join(defaults, " "))},
       {"files",
        {{"onnx", absolute(settings.onnx).string()},
         {"save_engine", engine},
         {"inputs", files_json(settings, &Sample::inputs)},
         {"ref_outputs", files_json(settings, &Sample::references)}}}});
}

std::string read_route_file(const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const std::string text(as_text(read_file(path)));
  if (text.find('\0') != std::string::npos) tools::fail("{} is not UTF-8 text", path.string());
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

tools::SearchRequest request_of(const Settings& settings, const std::vector<std::string>& words) {
  tools::SearchRequest request = settings.search;
  if (!settings.route_file.empty()) request.expression = read_route_file(settings.route_file);
  if (settings.dry_run) return request;
  request.engine_file = settings.save_engine;
  request.device = settings.device_request();
  request.files = settings.files_read();
  std::erase(request.files, settings.route_file);  // the record keeps what it said
  if (!settings.route_file.empty() && !settings.save_engine.empty())
    tools::require_writable({settings.save_engine}, {settings.route_file});
  const Network network = Network::from_onnx(settings.onnx);
  request.files.insert(request.files.end(), network.source_files().begin() + 1, network.source_files().end());
  request.description = description(settings, words);
  return request;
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

void tune(const Settings& settings, const std::vector<std::string>& words) {
  if (settings.dry_run) return tools::print_routes(request_of(settings, words));

  const tools::SearchFront front{"trtexec", trial_arguments,
                                 [](const Trial& trial) { print_frame("BEGIN", trial); }, print_end};
  const tools::SearchResult result =
      settings.resume ? tools::continue_search(settings.search_cache, front)
                      : tools::start_search(request_of(settings, words), settings.search_cache, front);
  info("Best iteration: {} (gpu_time_ms={:g})", result.best.route, result.best.measurement.milliseconds);
  info("Tuning summary: {} / {} iterations succeeded.", result.valid, result.total);
}

}  // namespace kiln::trtexec
