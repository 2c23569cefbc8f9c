#include "commands.h"

#include <nlohmann/json.hpp>

#include "common/messages.h"
#include "common/model.h"
#include "common/page.h"
#include "common/remote_tuning.h"
#include "common/report.h"
#include "common/timing.h"
#include "common/trace.h"
#include "job.h"
#include "kiln/cache.h"
#include "kiln/file.h"
#include "repair.h"
#include "sample_inputs.h"

namespace kiln::command {

using tools::Json;

namespace {

Engine profile_to_page(const Options& options) {
  Context context = Job::prepare(options, Job::MissingInputs::MakeUp, {options.page_file}).warm_context();
  write_file(options.page_file, tools::page_text(context.engine(), context.profile()));
  return context.engine();
}

Engine build_as_told(const Options& options, const std::filesystem::path& destination) {
  const BuilderConfig config = options.builder_config();
  if (options.repair && !calibrates(config)) return build_within_limit(options, destination);
  const auto host =
      options.remote.empty() ? std::nullopt : std::optional(tools::RemoteHost::parse(options.remote));
  const tools::Model model = open_model(options, host ? tools::for_the_near_end(config) : config);
  require_harmless(options, model, {destination});
  const Engine engine = model.engine();
  keep_calibration(options, engine);
  return host ? tools::tune_on(*host, engine, config) : engine;
}

}  // namespace

int build(const Options& options) {
  const tools::Stopwatch stopwatch;
  const std::filesystem::path path = options.engine_destination();
  tools::require_writable({path}, {options.model});
  const Engine engine = build_as_told(options, path);
  engine.save(path);
  const double seconds = stopwatch.seconds();

  if (options.json) {
    Json report = {{"file", path.string()}, {"build_seconds", seconds}};
    report.update(tools::engine_json(engine));
    fmt::print("{}", tools::json_text(report));
  } else {
    fmt::print("{}built {} in {:.1f} s\n", tools::engine_text(engine), path.string(), seconds);
  }
  return 0;
}

int run(const Options& options) {
  const Job job = Job::prepare(options, Job::MissingInputs::Refuse);
  const std::vector<NamedTensor> outputs = Context(job.engine).run(job.inputs);
  tools::write_tensors(job.output_files, outputs, options.picture_options());

  const Device& device = job.engine.device();
  if (options.json) {
    fmt::print("{}",
               tools::json_text({{"device", device.name()}, {"outputs", tools::tensors_json(outputs)}}));
  } else {
    fmt::print("ran on {}\n{}", tools::device_text(device), tools::tensors_text(outputs));
  }
  return 0;
}

int bench(const Options& options) {
  const Job job = Job::prepare(options, Job::MissingInputs::MakeUp, {options.trace_file});
  Context context = job.warm_context();
  const Engine& engine = context.engine();
  const std::vector<double> times = tools::best_of_three_rounds(context, options.round_seconds);
  if (!job.output_files.empty()) {
    std::vector<NamedTensor> outputs;
    for (const PortInfo& port : engine.outputs()) outputs.push_back({port.name, context.download(port.name)});
    tools::write_tensors(job.output_files, outputs, options.picture_options());
  }
  const std::size_t context_bytes = context.allocated_bytes();
  const bool traced = !options.trace_file.empty();
  const std::vector<LayerTime> profile =
      options.profile || traced ? context.profile() : std::vector<LayerTime>{};
  if (traced) write_file(options.trace_file, tools::trace_text(engine, times, profile));

  const double median = tools::median(times) * 1e3;
  const double fastest = tools::percentile(times, 0) * 1e3, p99 = tools::percentile(times, 99) * 1e3;
  if (options.json) {
    Json report = {{"device", engine.device().name()},
                   {"device_description", engine.device().description()},
                   {"shapes", Json::object()},
                   {"median_ms", median},
                   {"min_ms", fastest},
                   {"p99_ms", p99},
                   {"runs", times.size()},
                   {"layers", engine.layers().size()},
                   {"weight_bytes", engine.weight_bytes()},
                   {"context_bytes", context_bytes}};
    for (const auto& [name, tensor] : job.inputs) report["shapes"][name] = tensor.shape();
    if (options.profile) report["profile"] = tools::profile_json(profile);
    fmt::print("{}", tools::json_text(report));
    return 0;
  }
  std::vector<std::vector<std::string>> rows = {{"device", tools::device_text(engine.device())}};
  for (const auto& [name, tensor] : job.inputs)
    rows.push_back({"input", name + ": " + shape_text(tensor.shape())});
  rows.push_back(
      {"latency", fmt::format("{:.4g} ms, the median of {} runs (least {:.4g}, 99th percentile {:.4g})",
                              median, times.size(), fastest, p99)});
  rows.push_back(
      {"rate", fmt::format("{:.1f} runs a second, with inputs and outputs on the device", 1e3 / median)});
  rows.push_back(
      {"memory", fmt::format("{} of weights, {} for the context", tools::size_text(engine.weight_bytes()),
                             tools::size_text(context_bytes))});
  if (options.profile) fmt::print("{}\n", tools::profile_text(profile));
  fmt::print("{}", tools::table_text(rows, "<<"));
  return 0;
}

int inspect(const Options& options) {
  const Engine engine = options.page_file.empty() ? open_model(options, options.builder_config()).engine()
                                                  : profile_to_page(options);
  if (options.json) {
    fmt::print("{}", tools::json_text(tools::engine_json(engine)));
  } else {
    fmt::print("{}", tools::engine_text(engine));
    if (!engine.is_deferred()) fmt::print("\n{}", tools::layers_text(engine.layers()));
  }
  return 0;
}

int cache(const Options& options) {
  if (options.clear_cache) clear_cache();
  const CacheUsage usage = cache_usage();
  if (options.json) {
    fmt::print("{}", tools::json_text({{"folder", usage.folder.string()},
                                       {"entries", usage.entries},
                                       {"bytes", usage.bytes},
                                       {"limit_bytes", usage.limit_bytes}}));
  } else if (usage.folder.empty()) {
    fmt::print("there is no cache; set KILN_CACHE_DIR to a folder that only you can write to\n");
  } else {
    fmt::print("{}: {} entries, {} of at most {}\n", usage.folder.string(), usage.entries,
               tools::size_text(usage.bytes), tools::size_text(usage.limit_bytes));
  }
  return 0;
}

void print_error_json(const Error& error) {
  fmt::print("{}", tools::json_text({{"error", error.cause()}, {"fix", error.remedy()}}));
}

}  // namespace kiln::command
