// The `kiln` command: choosing one of its commands, and reporting how it went.
#include <cstdlib>

#include "commands.h"
#include "common/messages.h"
#include "common/remote_tuning.h"
#include "grammar.h"
#include "kiln/plugin.h"
#include "kiln/suggest.h"
#include "kiln/version.h"
#include "other_programs.h"
#include "vapoursynth.h"

namespace kiln::command {
namespace {

constexpr int kUsageStatus = 2;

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
    } catch (const Error& error) {
      return report(error, EXIT_FAILURE);
    }
    try {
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
      for (const CLI::App* app : app_.get_subcommands({})) {
        if (!app->get_group().empty()) known.push_back(app->get_name());
      }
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
      if (!option->get_positional() && !option->get_group().empty()) known.push_back(option->get_name());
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
