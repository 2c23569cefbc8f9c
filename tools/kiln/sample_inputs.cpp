#include "sample_inputs.h"

#include "common/messages.h"
#include "common/samples.h"
#include "kiln/calibration.h"
#include "kiln/file.h"

namespace kiln::command {

tools::Model open_model(const Options& options, BuilderConfig config,
                        const std::vector<std::filesystem::path>& written) {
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
  std::vector<std::filesystem::path> read, all_written = written;
  if (const std::filesystem::path& cache = options.calibration_cache; !cache.empty()) {
    const bool is_read = exists(cache) || options.samples.empty();
    (is_read ? read : all_written).push_back(cache);
    if (is_read) {
      config.quantization.cache = as_text(read_file(cache));
      if (config.quantization.cache.empty()) tools::fail("{} is empty", cache.string());
      tools::tell(LogLevel::Info, fmt::format("the ranges are those in {}", cache.string()));
    }
  }
  tools::Model model(options.model, std::move(config));
  const auto samples = tools::list_samples(options.samples, model.inputs());
  for (const auto& files : samples) {
    for (const tools::TensorFile& file : files) read.push_back(file.path);
  }
  tools::require_writable(all_written, read);
  model.calibrate_on(tools::read_samples(samples, model.inputs(), options.picture_options()));
  return model;
}

void keep_calibration(const Options& options, const Engine& engine) {
  if (options.calibration_cache.empty() || exists(options.calibration_cache)) return;
  const std::optional<QuantizationReport> report = quantization_report(engine);
  if (report && !report->cache.empty()) write_file(options.calibration_cache, report->cache);
}

}  // namespace kiln::command
