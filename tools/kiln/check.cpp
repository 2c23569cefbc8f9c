#include "check.h"

#include <nlohmann/json.hpp>

#include "commands.h"
#include "common/diagnosis.h"
#include "common/messages.h"
#include "common/report.h"
#include "job.h"

namespace kiln::command {
namespace {

using tools::AccuracyTest;
using tools::Diagnosis;
using tools::Outcome;

// What would build the job's engine again.
BuilderConfig config_for(const Job& job, const Options& options) {
  BuilderConfig config = config_of(job.engine);
  DeviceConfig given = options.builder_config();
  given.knobs.merge(config.knobs);
  given.device = config.device;
  static_cast<DeviceConfig&>(config) = given;
  config.architectures = options.config.architectures;
  return config;
}

std::vector<NamedTensor> read_references(const Job& job, const Options& options) {
  Context context = job.loaded_context();
  std::vector<PortInfo> ports = context.engine().outputs();
  for (PortInfo& port : ports) port.shape = context.output_shape(port.name);  // for raw files
  return tools::read_tensors(tools::parse_requests(options.references, ports, "output"), ports, {});
}

AccuracyTest test_for(const Job& job, const std::optional<Network>& network, const BuilderConfig& config,
                      const Options& options) {
  AccuracyTest test{.inputs = job.inputs, .comparison = options.accuracy(), .max_loss = options.max_error};
  if (!options.references.empty()) {
    test.references = read_references(job, options);
  } else if (network) {
    test.references = Context(tools::strict_engine(*network, config)).run(job.inputs);
  } else {
    throw Error(fmt::format("{} is a saved engine, which keeps no fp32 original", options.model.string()),
                "add --onnx with its model, or --reference with the expected outputs");
  }
  if (test.references.empty()) tools::fail("there are no outputs to compare");
  return test;
}

void warn_if_too_exact(const BuilderConfig& config) {
  if (config.device != "cpu" || config.precision == DType::F32 || config.knobs.contains("emulate-narrow"))
    return;
  tools::tell(LogLevel::Warning,
              fmt::format("the CPU rounds less than a GPU does in {}; add --knob emulate-narrow=1 to "
                          "check the model for one",
                          name_of(config.precision)));
}

void print_json(const Outcome& outcome, const std::optional<Diagnosis>& diagnosis, const Options& options) {
  tools::Json report = {{"passed", outcome.passed()},
                        {"measure", options.measure},
                        {"max_error", options.max_error},
                        {"fault", outcome.fault},
                        {"outputs", tools::Json::array()}};
  for (const auto& [name, value, passed, remark] : outcome.losses) {
    report["outputs"].push_back({{"name", name}, {"loss", value}, {"passed", passed}, {"remark", remark}});
  }
  if (diagnosis)
    report.update({{"layer", diagnosis->layer}, {"cause", diagnosis->cause}, {"fix", diagnosis->remedy}});
  fmt::print("{}", tools::json_text(report));
}

void print_text(const Outcome& outcome, const std::optional<Diagnosis>& diagnosis, const Options& options) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, value, passed, remark] : outcome.losses) {
    rows.push_back({name, fmt::format("{:.3g}", value), passed ? "ok" : "FAILED", remark});
  }
  fmt::print("{}", tools::table_text(rows, "<<<<"));
  if (!outcome.fault.empty()) fmt::print("the run failed: {}\n", outcome.fault);
  fmt::print("{}: the limit on the {} loss is {:g}\n", outcome.passed() ? "passed" : "FAILED",
             options.measure, options.max_error);
  if (diagnosis) {
    fmt::print("{}\n", diagnosis->finding());
    if (!diagnosis->remedy.empty()) fmt::print("  fix: {}\n", diagnosis->remedy);
  } else if (!outcome.passed()) {
    fmt::print("add --onnx with the engine's model to find the layer at fault\n");
  }
}

}  // namespace

int check(const Options& options) {
  options.accuracy();  // before a long build
  const Job job = Job::prepare(options, Job::MissingInputs::MakeUp);
  const std::optional<Network> network =
      options.onnx_file.empty() ? job.model.network() : Network::from_onnx(options.onnx_file);
  const BuilderConfig config = config_for(job, options);
  warn_if_too_exact(config);
  const AccuracyTest test = test_for(job, network, config, options);
  const Outcome outcome = tools::run_test(job.engine, test);
  std::optional<Diagnosis> diagnosis;
  if (!outcome.passed() && network) diagnosis = tools::diagnose(*network, config, test);
  (options.json ? print_json : print_text)(outcome, diagnosis, options);
  return outcome.passed() ? 0 : 1;
}

Outcome test_route(const Job& job, const Options& options) {
  Options without_route = options;  // the route must not sway its own judge
  without_route.trial = {};
  BuilderConfig config = without_route.builder_config();
  config.device = job.engine.device().name();
  return tools::run_test(job.engine, test_for(job, job.model.network(), config, options));
}

}  // namespace kiln::command
