// kiln behind the command line of TensorRT's trtexec. docs/trtexec.md lists the differences.
#include <algorithm>
#include <cstdlib>

#include "common/report.h"
#include "common/tensor_files.h"
#include "data.h"
#include "engine.h"
#include "kiln/version.h"
#include "log.h"
#include "reports.h"
#include "tuning.h"

namespace kiln::trtexec {
namespace {

// Scripts read the release from this, to choose their flags.
constexpr std::string_view kBanner = "TensorRT.trtexec [TensorRT v101600] [b0]";

double mean_compute_ms(const Trace& trace) {
  double sum = 0;
  for (const Query& query : trace.queries) sum += query.compute;
  return sum / static_cast<double>(trace.queries.size());
}

void infer(const Engine& loaded, const Settings& settings, tools::Measurement& measurement) {
  const Inputs inputs =
      make_inputs(loaded, settings, settings.samples.empty() ? Pairs() : settings.samples.back().inputs);
  const Engine engine = loaded.specialized_for(inputs);
  if (!settings.skip_inference) {
    const Trace trace = time_queries(engine, settings, inputs);
    report_times(trace, engine, settings);
    measurement.milliseconds = mean_compute_ms(trace);
  }
  Context context = loaded_context(engine, settings, inputs);
  context.enqueue();
  context.wait();
  if (!settings.skip_inference) report_tensors(context, inputs, settings);
  if (settings.profiles_layers()) report_profile(context, settings);
}

void run(const Settings& settings, const std::vector<std::string>& words) {
  info("This is kiln {}, which takes trtexec's flags. It is not TensorRT.", version());
  if (settings.knob_help) return print_knobs(*settings.knob_help);
  if (settings.searches()) return tune(settings, words);
  for (const std::string& note : settings.notes) warn("{}", note);
  tools::require_writable(settings.files_written(), settings.files_read());

  const Engine engine = obtain_engine(settings);
  if (settings.version_only) return info("Plan was created with kiln {}", engine.settings().at("release"));
  if (settings.builds_for_elsewhere()) {
    info("Inference is skipped. The engine holds code for: {}",
         fmt::to_string(fmt::join(engine.targets(), ", ")));
  } else {
    info("Device: {}", tools::device_text(engine.device()));
  }
  report_engine(engine, settings);
  if (settings.builds_for_elsewhere() || settings.time_deserialize) return;
  tools::Measurement measurement;
  if (!settings.skip_inference || settings.profiles_layers()) infer(engine, settings, measurement);
  if (settings.validates()) validate(engine, settings, measurement);
  if (!settings.result_file.empty()) measurement.write(settings.result_file);
  if (measurement.accuracy_failed) tools::fail("Accuracy validation FAILED");
}

// Returns whether `work` succeeded.
template <class Work>
bool attempt(const Work& work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    write_line(LogLevel::Error, error.what());
    return false;
  }
}

int main(const std::vector<std::string>& words) {
  const std::span arguments = std::span(words).subspan(1);
  if (arguments.empty() ||
      std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    fmt::print("{}", help_text());
    return EXIT_SUCCESS;
  }
  std::string command;
  for (const std::string& word : words) command += " " + tools::masked(word);
  fmt::print("&&&& RUNNING {} #{}\n", kBanner, command);
  std::fflush(stdout);

  Settings settings;
  if (!attempt([&] { settings = parse_arguments(arguments); })) return EXIT_FAILURE;
  set_log_level(settings.verbose ? LogLevel::Debug : LogLevel::Info);
  set_log_sink(
      [](LogLevel level, std::string_view text) { write_line(level, fmt::format("[TRT] {}", text)); });
  tools::redirect_messages(write_line);
  const bool passed = attempt([&] { run(settings, words); });
  fmt::print("&&&& {} {} #{}\n", passed ? "PASSED" : "FAILED", kBanner, command);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace kiln::trtexec

int main(int argc, char** argv) { return kiln::trtexec::main({argv, argv + argc}); }
