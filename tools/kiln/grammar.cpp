#include "grammar.h"

#include "common/number_check.h"

namespace kiln::command {
namespace {

using tools::number_within;

constexpr double kHuge = 1e30;

// An option that may be given many times, with one value each time.
CLI::Option* add_repeated(CLI::App& app, const std::string& name, std::vector<std::string>& values,
                          const std::string& form, const std::string& help) {
  return app.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
}

void add_calibration_options(CLI::App& app, Options& o) {
  add_repeated(app, "--sample-inputs", o.samples, "[NAME=]PATH",
               "Typical inputs, for int8, fp8 and --max-error: a file, or a folder of them");
  app.add_option("--calibration", o.range_method, "How ranges are chosen: minmax, percentile or entropy")
      ->type_name("METHOD");
  app.add_option("--percentile", o.config.quantization.percentile, "For that method")
      ->check(number_within(0, 100))
      ->capture_default_str();
  app.add_option("--calibration-cache", o.calibration_cache,
                 "Ranges in TensorRT's format: read if the file exists, and else written")
      ->type_name("FILE");
  app.add_flag("--prune", o.config.quantization.prune, "Keep the two largest of each four weights");
}

void add_model_options(CLI::App& app, Options& o) {
  app.add_option("MODEL", o.model, "An ONNX file or a saved engine")->type_name("")->required();
  add_repeated(app, "--shape", o.shapes, "NAME=SHAPE",
               "An input's shape, such as 1x3x224x224, or its range as MIN:OPT:MAX");
  add_repeated(app, "--plugin", o.plugins, "FILE", "A library of custom operators");

  app.option_defaults()->group(kBuildGroup);
  app.add_option("--precision", o.precision,
                 "fp32 keeps the model's types; or fp16, bf16, int8, fp8, int8-weights, int4-weights")
      ->type_name("NAME");
  app.add_option("--io-type", o.io_type, "The type of float inputs and outputs, if not the model's")
      ->type_name("fp32|fp16|bf16");
  app.add_flag_callback("--no-tf32", [&o] { o.config.tf32 = false; }, "Keep all fp32 products exact to fp32");
  add_repeated(app, "--keep-wide", o.config.keep_wide, "PATTERN",
               "Layers that keep the model's types; * matches anything");
  add_repeated(app, "--values", o.values, "NAME=RANGE",
               "As --shape, for the values of an input that gives sizes");
  add_repeated(app, "--extra-output", o.config.extra_outputs, "NAME",
               "Make a value inside the model an output too");
  add_repeated(app, "--arch", o.config.architectures, "sm_XY",
               "Include code for these GPUs, which need not be present")
      ->delimiter(',');

  add_calibration_options(app, o);

  app.option_defaults()->group("Device and tuning");
  app.add_option("--device", o.config.device, "By default a GPU if there is one, and else the CPU")
      ->type_name("auto|cpu|cuda[:N]");
  app.add_option("--level", o.config.level, "0 trusts the cost model; higher levels time more kernels")
      ->check(CLI::Range(0, 5).description(""))
      ->type_name("0..5")
      ->capture_default_str();
  app.add_option("--tiling-level", o.config.tiling_level,
                 "Let chains of layers run in slices that fit the L2 cache")
      ->check(CLI::Range(0, 3).description(""))
      ->type_name("0..3");
  app.add_option("--tiling-l2-limit", o.config.tiling_l2_limit,
                 "The most of that cache to count on, as in 32MiB")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("SIZE");
  add_repeated(app, "--knob", o.knobs, "NAME=VALUE", "A setting of the device's back end");
  app.add_option("--tactics", o.config.tactics, "Only matching kernels compete; !PATTERN rules some out")
      ->type_name("PATTERN,...");
  app.add_flag_callback(
      "--no-cache", [&o] { o.config.use_cache = false; }, "Neither read nor fill the cache");
}

void add_picture_options(CLI::App& app, Options& o) {
  using Fit = tools::PictureOptions::Fit;
  app.option_defaults()->group("Inputs and outputs");
  app.add_option("--range", o.picture_range, "A picture's values for black and white; by default 0:1")
      ->type_name("LOW:HIGH");
  const auto add_numbers = [&](const std::string& name, std::vector<double>& values,
                               const std::string& help) {
    app.add_option(name, values, help)
        ->check(number_within(-kHuge, kHuge))
        ->type_name("X[,Y,Z]")
        ->delimiter(',')
        ->allow_extra_args(false);
  };
  add_numbers("--mean", o.pictures.mean, "Subtract this from an input picture's channels");
  add_numbers("--std", o.pictures.deviation, "Then divide them by this");
  app.add_flag("--bgr", o.pictures.bgr, "The model takes and gives pictures as BGR");
  const auto set_fit = [&o](const std::string& how) {
    o.pictures.fit = how == "stretch" ? Fit::Stretch : Fit::Letterbox;
  };
  app.add_option_function<std::string>("--resize", set_fit, "Fit a picture to the input's size")
      ->check(CLI::IsMember({"stretch", "letterbox"}).description(""))
      ->type_name("stretch|letterbox");
}

void add_input_options(CLI::App& app, Options& o) {
  app.option_defaults()->group("Inputs and outputs");
  add_repeated(app, "-i,--input", o.inputs, "[NAME=]FILE", "A .npy, .npz, .pb, .png, .jpg or .raw file");
  add_picture_options(app, o);
}

void add_random_option(CLI::App& app, Options& o) {
  add_repeated(app, "--random", o.random, "NAME=LOW:HIGH",
               "The values to make up for an input without a file");
}

CLI::Option* add_limit_options(CLI::App& app, Options& o, const std::string& limit_help) {
  app.option_defaults()->group("Accuracy");
  app.add_option("--measure", o.measure, "relative (the default), l0, l1, l2, linf or cosine")
      ->type_name("NAME");
  app.add_option("--atol", o.comparison.atol, "For l0, the absolute difference allowed")
      ->check(number_within(0, kHuge))
      ->capture_default_str();
  app.add_option("--rtol", o.comparison.rtol, "For l0, the relative difference allowed")
      ->check(number_within(0, kHuge))
      ->capture_default_str();
  return app.add_option("--max-error", o.max_error, limit_help)->check(number_within(0, kHuge));
}

}  // namespace

void add_build_options(CLI::App& app, Options& o) {
  app.add_option("-o,--output", o.engine_file, "By default the model's name with .kiln, in this folder")
      ->type_name("FILE");
  add_model_options(app, o);
  CLI::Option* remote = app.add_option("--remote", o.remote, "Tune on another machine, for its --device")
                            ->type_name("ssh://USER@HOST");
  add_picture_options(app, o);
  CLI::Option* limit = add_limit_options(app, o, "Keep as few layers wide as meet this limit on the samples");
  limit->each([&o](const std::string& /*value*/) { o.repair = true; })
      ->needs("--sample-inputs")
      ->excludes(remote);
  for (const char* name : {"--measure", "--atol", "--rtol"}) app.get_option(name)->needs(limit);
}

void add_run_options(CLI::App& app, Options& o) {
  add_model_options(app, o);
  add_input_options(app, o);
  add_repeated(app, "-o,--output", o.outputs, "[NAME=]FILE",
               "Write an output; a .npz without a name takes all");
}

void add_bench_options(CLI::App& app, Options& o) {
  app.add_flag("--profile", o.profile, "Also time each layer alone, beside the least that the device allows");
  app.add_option("--trace", o.trace_file, "Write the runs and the layers as a trace for Perfetto")
      ->type_name("FILE");
  app.add_option("--seconds", o.round_seconds, "The least length of each of the three rounds")
      ->check(number_within(0, 3600))
      ->capture_default_str();
  add_run_options(app, o);
  add_random_option(app, o);
}

void add_check_options(CLI::App& app, Options& o) {
  add_model_options(app, o);
  add_input_options(app, o);
  add_random_option(app, o);
  add_limit_options(app, o, "The most loss that any output may have")->capture_default_str();
  add_repeated(app, "--reference", o.references, "[NAME=]FILE",
               "An expected output; by default, the strict fp32 result");
  app.add_option("--onnx", o.onnx_file, "The model that a saved engine was built from")->type_name("FILE");
}

void add_tune_options(CLI::App& app, Options& o) {
  app.add_option("--routes", o.search.expression,
                 "The knobs to search, as in '-precision=[fp16|bf16] -level=4'")
      ->type_name("ROUTES");
  app.add_option("--search", o.search.algorithm, "One knob at a time, every combination, or both in turn")
      ->check(CLI::IsMember({"fast", "full", "mixed"}).description(""))
      ->type_name("fast|full|mixed");
  app.add_option("-o,--output", o.engine_file, "By default the model's name with .kiln, in this folder")
      ->type_name("FILE");
  app.add_option("--record", o.search_cache,
                 "The record of the search; by default the output's name with .jsonl")
      ->type_name("FILE");
  const auto seconds = number_within(0, 1e9);
  app.add_option("--time-limit", o.search.time_limit, "Start no trial after this many seconds")
      ->check(seconds);
  app.add_option("--trial-deadline", o.search.trial_deadline, "Kill a trial after this many seconds")
      ->check(seconds)
      ->capture_default_str();
  app.add_option("--seconds", o.round_seconds, "The least length of each of a trial's three rounds")
      ->check(seconds)
      ->capture_default_str();
  app.add_flag("--dry-run", o.dry_run, "List the routes, and stop");
  CLI::Option* resume =
      app.add_option("--continue", o.resumed_cache, "Resume the search in this record")->type_name("FILE");
  app.add_option("--trial-route", o.trial.route)->group("");
  app.add_option("--trial-engine", o.trial.engine_file)->group("");
  app.add_option("--trial-result", o.trial.result_file)->group("");
  add_check_options(app, o);
  app.remove_option(app.get_option("--onnx"));
  app.get_option("MODEL")->required(false)->description("An ONNX file");
  app.callback([&app, resume] {
    for (const CLI::Option* option : app.parse_order()) {
      const std::string name = option->get_name();
      if (resume->count() > 0 && option != resume && name != "--json" && name != "--quiet" &&
          name != "--verbose") {
        throw CLI::ExcludesError("--continue", name);
      }
    }
  });
}

void add_inspect_options(CLI::App& app, Options& o) {
  CLI::Option* page =
      app.add_option("--html", o.page_file, "Time each layer, and write one page with the graph");
  page->type_name("FILE");
  add_model_options(app, o);
  add_input_options(app, o);
  add_random_option(app, o);
  for (const char* name : {"--input", "--random"}) app.get_option(name)->needs(page);
}

}  // namespace kiln::command
