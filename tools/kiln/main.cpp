// The grammar of the `kiln` command.
#include <CLI/CLI.hpp>
#include <cstdlib>

#include "commands.h"
#include "common/messages.h"
#include "common/remote_tuning.h"
#include "kiln/plugin.h"
#include "kiln/suggest.h"
#include "kiln/version.h"
#include "python_part.h"
#include "video.h"

namespace kiln::command {
namespace {

constexpr int kUsageStatus = 2;
constexpr const char* kBuildGroup = "Building from ONNX";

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
  app.add_option("--percentile", o.config.quantization.percentile, "For that method")->capture_default_str();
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
    app.add_option(name, values, help)->type_name("X[,Y,Z]")->delimiter(',')->allow_extra_args(false);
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
      ->capture_default_str();
  app.add_option("--rtol", o.comparison.rtol, "For l0, the relative difference allowed")
      ->capture_default_str();
  return app.add_option("--max-error", o.max_error, limit_help)->check(CLI::Range(0.0, 1e30).description(""));
}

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
      ->check(CLI::Range(0.0, 3600.0).description(""))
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
  const auto seconds = CLI::Range(0.0, 1e9).description("");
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

class CommandLine {
 public:
  CommandLine()
      : app_("kiln compiles ONNX models into engines that run fast on NVIDIA GPUs and on CPUs.", "kiln") {
    app_.set_version_flag("--version", fmt::format("kiln {}", version()));
    app_.allow_extras()->require_subcommand(0, 1);
    app_.get_formatter()->column_width(36);
    app_.get_formatter()->right_column_width(74);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.footer("`kiln COMMAND --help` gives a command's options and examples.");
    add_commands();
  }

  int run(int argc, char** argv) {
    try {
      const std::string_view command = argc > 1 ? argv[1] : "";
      if (command == "video") run_video_program({argv + 2, argv + argc});
      if (command == "serve") run_python_module("kiln.serve", {argv + 2, argv + argc});
      options_.search.arguments.assign(argv + 1, argv + argc);
      app_.parse(argc, argv);
      if (argc == 1) throw CLI::CallForHelp();
      refuse_unknown_words();
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      return report(
          Error(error.what(), fmt::format("see `kiln {}--help`", chosen() ? chosen()->get_name() + " " : "")),
          kUsageStatus);
    } catch (const Error& error) {
      return report(error, kUsageStatus);
    }
    return execute(*chosen());
  }

 private:
  using Action = std::function<int(const Options&)>;

  void add_commands() {
    add_build_options(add(build, "build", "Build an engine and save it", R"(
  kiln build model.onnx -o model.kiln --precision fp16
  kiln build up.onnx --shape input=1x3x16x16:1x3x720x1280:1x3x1080x1920
  kiln build model.onnx --device cpu --arch sm_89,sm_90a
  kiln build model.onnx --remote 'ssh://me@gpu-box?remote_exec_path=/opt/kiln/bin/kiln'
  kiln build model.onnx --precision fp16 --sample-inputs samples.npz --max-error 0.002
  kiln build model.onnx --precision int8 --sample-inputs pictures --resize stretch)"),
                      options_);

    add_run_options(add(command::run, "run", "Run a model once on inputs from files", R"(
  kiln run up.kiln --input input=photo.png --output output=big.png
  kiln run model.onnx --input inputs.npz --output outputs.npz
  kiln run resnet.kiln -i cat.jpg --resize stretch --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225)"),
                    options_);

    add_bench_options(add(bench, "bench", "Time a model, with its inputs on the device", R"(
  kiln bench model.kiln --profile
  kiln bench bert.onnx --precision fp16 --shape input_ids=32x128 --shape attention_mask=32x128)"),
                      options_);

    add_check_options(add(check, "check", "Check accuracy, and find the layers at fault", R"(
  kiln check model.onnx --precision fp16 --input samples.npz
  kiln check model.kiln --onnx model.onnx --measure cosine --max-error 1e-4
  kiln check model.kiln --input input_0.pb --reference output_0.pb)"),
                      options_);

    add_tune_options(add(tune, "tune", "Search for the fastest settings that are accurate enough", R"(
  kiln tune model.onnx --routes '-precision=[fp16|bf16] -level=[3|5]' --input samples.npz
  kiln tune --continue model.kiln.jsonl)"),
                     options_);

    add_inspect_options(add(inspect, "inspect", "Describe an engine and its layers", R"(
  kiln inspect model.onnx --precision fp16 --json
  kiln inspect model.kiln --html report.html)"),
                        options_);

    add(cache, "cache", "Show the cache of tuned choices and compiled kernels", "\n  kiln cache --clear")
        .add_flag("--clear", options_.clear_cache, "Remove every entry");

    add(doctor, "doctor", "Test the devices and libraries that kiln finds here", "\n  kiln doctor");
    app_.add_subcommand("serve", "Serve a model over HTTP, on Ray");  // for the help: see run()
    add_video_commands();

    const auto serve = [](const Options& /*options*/) {
      tools::serve_as_the_far_end();
      return EXIT_SUCCESS;
    };
    add(serve, std::string(tools::kFarEndCommand), "What `kiln build --remote` runs on the other machine", "")
        .group("");
  }

  void add_video_commands() {
    app_.add_subcommand("video", "Run a model on every frame of a video");  // for the help: see run()

    const auto install = [this](const Options& options) {
      install_plugin(plugin_, options.json);
      return EXIT_SUCCESS;
    };
    CLI::App& app = add(install, "vapoursynth", "Install the VapourSynth plugin", R"(
  kiln vapoursynth ~/.local/lib/vapoursynth
  kiln vapoursynth ~/.local/lib/vapoursynth --trt)");
    app.add_option("FOLDER", plugin_.folder, "Where VapourSynth looks for plugins")
        ->type_name("")
        ->required();
    app.add_flag("--trt", plugin_.drop_in, "Also stand in for vs-mlrt's TensorRT plugin and its trtexec");
    app.add_flag("--force", plugin_.force, "Rename files of those names that are not kiln's");
  }

  CLI::App& add(Action action, const std::string& name, const std::string& purpose,
                const std::string& examples) {
    CLI::App* app = app_.add_subcommand(name, purpose)->footer("Examples:" + examples);
    app->add_flag("--json", options_.json, "Print the results as JSON");
    app->add_flag_callback("-v,--verbose", [] { set_log_level(LogLevel::Debug); }, "Log every step");
    app->add_flag_callback("-q,--quiet", [] { set_log_level(LogLevel::Error); }, "Log nothing but errors");
    actions_[app] = std::move(action);
    return *app;
  }

  const CLI::App* chosen() const {
    return app_.get_subcommands().empty() ? nullptr : app_.get_subcommands()[0];
  }

  void refuse_unknown_words() const {
    std::vector<std::string> words = app_.remaining(true);
    std::erase(words, "--");
    std::vector<std::string> known;
    if (chosen() == nullptr) {
      for (const CLI::App* app : app_.get_subcommands({})) known.push_back(app->get_name());
      const std::string word = words.empty() ? "" : words[0];
      throw Error(fmt::format("there is no command '{}'", word), suggest(word, known));
    }
    if (words.empty()) return;
    const std::string word = words[0].substr(0, words[0].find('='));
    if (!word.starts_with('-') || !app_.remaining().empty()) {
      throw Error(fmt::format("unexpected argument '{}'", words[0]),
                  "options follow the command, and each value needs an option of its own");
    }
    for (const CLI::Option* option : chosen()->get_options()) {
      if (!option->get_positional()) known.push_back(option->get_name());
    }
    throw Error(fmt::format("`kiln {}` has no option {}", chosen()->get_name(), word), suggest(word, known));
  }

  int execute(const CLI::App& app) {
    for (const CLI::Option* option : app.get_options()) {
      // The commands that run a saved engine take --shape as the shape to run at.
      const bool fixes_shapes = option->get_name() == "--shape" && app.get_name() == "build";
      if (option->count() > 0 && (option->get_group() == kBuildGroup || fixes_shapes)) {
        options_.build_only.push_back(option->get_name());
      }
    }
    try {
      for (const std::string& library : options_.plugins) load_plugin_library(library);
      const int status = actions_.at(&app)(options_);
      if (std::fflush(stdout) != 0) tools::fail("cannot write to standard output");
      return status;
    } catch (const Error& error) {
      return report(error, EXIT_FAILURE);
    } catch (const std::bad_alloc&) {
      return report(Error("out of host memory"), EXIT_FAILURE);
    } catch (const std::exception& error) {
      return report(Error(error.what()), EXIT_FAILURE);
    }
  }

  // An address in the wrong place would be quoted, and with it any password.
  std::string without_credentials(std::string text) const {
    for (const std::string& argument : options_.search.arguments) {
      const std::size_t scheme = argument.find("://"), at = argument.rfind('@');
      if (scheme == std::string::npos || at == std::string::npos || at < scheme) continue;
      const std::string secret = argument.substr(scheme, at + 1 - scheme);
      if (const std::size_t found = text.find(secret); found != std::string::npos)
        text.replace(found, secret.size(), tools::masked(secret));
    }
    return text;
  }

  int report(const Error& original, int status) const {
    const Error error(without_credentials(original.cause()), without_credentials(original.remedy()));
    set_log_level(LogLevel::Error);
    tools::tell(LogLevel::Error, error.what());
    if (options_.json) print_error_json(error);
    return status;
  }

  Options options_;
  PluginInstall plugin_;
  CLI::App app_;
  std::map<const CLI::App*, Action> actions_;
};

}  // namespace
}  // namespace kiln::command

int main(int argc, char** argv) {
  if (std::getenv("KILN_LOG") == nullptr) kiln::set_log_level(kiln::LogLevel::Info);
  kiln::set_log_sink(kiln::tools::tell);
  return kiln::command::CommandLine().run(argc, argv);
}
