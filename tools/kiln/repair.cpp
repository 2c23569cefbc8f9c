#include "repair.h"

#include <algorithm>

#include "common/diagnosis.h"
#include "common/messages.h"
#include "common/model.h"
#include "common/samples.h"
#include "kiln/context.h"
#include "sample_inputs.h"

namespace kiln::command {
namespace {

using tools::AccuracyTest;

std::vector<AccuracyTest> read_tests(const tools::Model& model, const BuilderConfig& config,
                                     const Options& options) {
  const Comparison comparison = options.accuracy();
  const auto samples = tools::list_samples(options.samples, model.inputs());
  const std::vector<Sample> values = tools::read_samples(samples, model.inputs(), options.picture_options());
  Context judge(tools::strict_engine(*model.network(), config));
  std::vector<AccuracyTest> tests;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto results = tools::concerning(samples[i][0].path.string(), [&] { return judge.run(values[i]); });
    tests.push_back({values[i], results, comparison, options.max_error});
  }
  return tests;
}

/// Settings under which the test passes, or at least untuned ones.
BuilderConfig repaired(const Network& network, const BuilderConfig& config, const AccuracyTest& test) {
  BuilderConfig untuned = config;
  untuned.level = 0;
  if (config.level > 0 && tools::run_test(build(network, untuned), test).passed()) {
    tools::tell(LogLevel::Warning,
                "tuned kernels round differently and miss the limit, so the engine is not tuned");
    return untuned;
  }
  const tools::Diagnosis diagnosis = tools::diagnose(network, config, test);
  if (!diagnosis.repaired) {
    throw Error(fmt::format("the limit of {:g} cannot be met: {}", test.max_loss, diagnosis.cause),
                diagnosis.remedy);
  }
  tools::tell(LogLevel::Info,
              fmt::format("{}\n  repaired as if told to {}", diagnosis.finding(), diagnosis.remedy));
  return *diagnosis.repaired;
}

}  // namespace

Engine build_within_limit(const Options& options, const std::filesystem::path& destination) {
  if (tools::Model::is_saved_engine(options.model))
    tools::fail("--max-error needs the ONNX file, not an engine");
  BuilderConfig config = options.builder_config();
  config.name = options.model.stem().string();
  const tools::Model model(options.model, config);
  config.device = Device(config.device).name();  // so that only the model's own build announces it
  require_harmless(options, model, {destination});
  const std::vector<AccuracyTest> tests = read_tests(model, config, options);

  // Each round gives up some speed for good, so this ends.
  for (Engine engine = model.engine();; engine = build(*model.network(), config)) {
    const auto failed = std::ranges::find_if(
        tests, [&](const AccuracyTest& test) { return !tools::run_test(engine, test).passed(); });
    if (failed == tests.end()) return engine;
    config = repaired(*model.network(), config, *failed);
  }
}

}  // namespace kiln::command
