#include "sample_inputs.h"

#include <algorithm>

#include "common/messages.h"
#include "common/samples.h"
#include "kiln/calibration.h"
#include "kiln/file.h"

namespace kiln::command {

tools::Model open_model(const Options& options, BuilderConfig config) {
  if (!calibrates(config)) {
    // A search may try precisions with and without calibration.
    const bool idle = options.trial.route.empty() && !options.repair;
    if (idle && (!options.samples.empty() || !options.calibration_cache.empty())) {
      throw Error("--sample-inputs and --calibration-cache have no use in this build",
                  "add --precision int8 or fp8, or --max-error");
    }
    return {options.model, std::move(config)};
  }
  if (options.repair && options.measure != "relative")
    tools::fail("a quantised build can limit only the relative error");
  const std::filesystem::path& cache = options.calibration_cache;
  if (!cache.empty() && (exists(cache) || options.samples.empty())) {
    config.quantization.cache = as_text(read_file(cache));
    if (config.quantization.cache.empty()) tools::fail("{} is empty", cache.string());
    tools::tell(LogLevel::Info, fmt::format("the ranges are those in {}", cache.string()));
  }
  tools::Model model(options.model, std::move(config));
  const auto samples = tools::list_samples(options.samples, model.inputs());
  model.calibrate_on(tools::read_samples(samples, model.inputs(), options.picture_options()));
  return model;
}

std::vector<std::filesystem::path> files_built_from(const Options& options, const tools::Model& model) {
  std::vector<std::filesystem::path> files = model.files();
  files.insert(files.end(), options.plugins.begin(), options.plugins.end());
  for (const auto& sample : tools::list_samples(options.samples, model.inputs()))
    std::ranges::transform(sample, back_inserter(files), &tools::TensorFile::path);
  if (exists(options.calibration_cache)) files.push_back(options.calibration_cache);
  return files;
}

void require_harmless(const Options& options, const tools::Model& model,
                      std::vector<std::filesystem::path> written, std::vector<std::filesystem::path> read) {
  if (!options.calibration_cache.empty() && !exists(options.calibration_cache))
    written.push_back(options.calibration_cache);
  std::ranges::copy(files_built_from(options, model), back_inserter(read));
  tools::require_writable(written, read);
}

void keep_calibration(const Options& options, const Engine& engine) {
  if (options.calibration_cache.empty() || exists(options.calibration_cache)) return;
  const std::optional<QuantizationReport> report = quantization_report(engine);
  if (report && !report->cache.empty()) write_file(options.calibration_cache, report->cache);
}

}  // namespace kiln::command
