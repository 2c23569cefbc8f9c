#include "settings.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "common/messages.h"
#include "flags.h"

namespace kiln::trtexec {
namespace {

using tools::fail;
using Names = std::set<std::string>;

// The flags that each --profile or --refPair may have again.
const std::map<std::string, Names> kGroups = {{"profile", {"minShapes", "optShapes", "maxShapes"}},
                                              {"refPair", {"loadInputs", "loadRefOutputs"}}};

// The flags that direct a search, and that its trials do not get.
const Names kSearchFlags = {"tuneBuildRoutes",    "tuneBuildRouteFile", "tuningSearch", "tuningTimeOut",
                            "tuningTrialTimeOut", "tuningCacheFile",    "dryRun",       "saveAllEngines"};

// Those that would have changed an engine that is loaded, had they been given when it was built.
constexpr std::string_view kBuildFlags =
    "fp16 bf16 int8 fp8 int4 calib best noTF32 stronglyTyped inputIOFormats outputIOFormats layerPrecisions "
    "layerOutputTypes markDebug markUnfusedTensorsAsDebugTensors sparsity refit stripWeights "
    "hardwareCompatibilityLevel enablePluginOverride dumpKernelText";

const Names kGpuFlags = {"useCudaGraph", "noCudaGraph", "useSpinWait", "noSpinWait", "exposeDMA"};

const Flag& flag_named(const std::string& name, const std::string& argument) {
  std::vector<std::string> known;
  for (const Flag& flag : all_flags()) {
    for (const std::string& spelling : split(flag.names, ' ')) {
      known.push_back("--" + spelling);
      if (known.back() == name) return flag;
    }
  }
  throw Error("Unknown option: " + tools::masked(argument),
              name.starts_with('-') ? suggest(name, known) : "join a flag and its value with =");
}

void apply(const Flag& flag, const std::optional<std::string>& value, Settings& settings) {
  if (flag.kind == Flag::Kind::Refused) fail("refused: {}", flag.help);
  if (flag.form.empty() && value) fail("it takes no value");
  if (!flag.form.empty() && !flag.form.starts_with('[') && value.value_or("").empty())
    fail("it needs a value: {}", flag.form);
  if (flag.apply) flag.apply(settings, value.value_or(""));
}

// So that a record of a search can be read from any folder.
std::string with_absolute_paths(const Flag& flag, const std::string& name, const std::string& value) {
  const auto absolute_text = [](const std::string& path) { return absolute(path_of(path)).string(); };
  if (flag.form == "FILE") return name + "=" + absolute_text(value);
  std::vector<std::string> pairs;
  const Pairs files(value);
  for (const auto& [tensor, path] : files.entries()) {
    // No path in a list can hold a comma, and the trials run in this folder anyway.
    const bool listable = absolute_text(path).find(',') == std::string::npos;
    pairs.push_back(fmt::format("'{}':{}", tensor, listable ? absolute_text(path) : path));
  }
  return fmt::format("{}={}", name, fmt::join(pairs, ","));
}

void check_validation(const Settings& s, const Names& given) {
  if (given.contains("refPair")) {
    const auto whole = [](const Sample& sample) {
      return !sample.inputs.empty() && !sample.references.empty();
    };
    if (s.samples.size() < 2 || !std::ranges::all_of(s.samples, whole)) {
      fail("--refPair needs at least two pairs, each with --loadInputs and --loadRefOutputs");
    }
  }
  if (s.comparison.measure != Measure::L0 && (given.contains("atol") || given.contains("rtol"))) {
    fail("--atol and --rtol apply only to --accuracyAlgorithm=l0");
  }
  if (!s.validates()) return;
  if (s.samples[0].inputs.empty()) fail("--loadRefOutputs needs --loadInputs");
  if (s.threshold <= 0) fail("--loadRefOutputs needs an --accuracyThreshold above 0");
  if (!s.infers()) fail("--loadRefOutputs needs inference, which another flag skips");
}

void check_routes(const Settings& s, const Names& given) {
  for (const std::string& flag : kSearchFlags) {
    if (given.contains(flag) && !s.searches())
      fail("--{} needs --tuneBuildRoutes or --tuneBuildRouteFile", flag);
  }
  if ((s.searches() || !s.route.empty()) && s.onnx.empty()) fail("build routes need --onnx");
  if (!s.searches() && s.result_file.empty()) return;
  if (!s.infers()) fail("tuning needs inference, which another flag skips");
  if (!s.searches()) return;
  if (!s.route.empty() || !s.result_file.empty())
    fail("a search sets --setBuildRoute and --tuningResultFile itself");
  if (s.validates() && s.save_engine.empty() && !s.dry_run)
    fail("a search with references needs --saveEngine");
}

void check_together(const Settings& s, const Names& given) {
  if (s.knob_help) return;
  if (s.resume) {
    if (given != Names{"continue", "tuningCacheFile"})
      fail("--continue takes --tuningCacheFile and nothing else");
    return;
  }
  if (s.onnx.empty() == s.load_engine.empty()) fail("give exactly one of --onnx and --loadEngine");
  for (const auto& [one, other] : {std::pair("loadEngine", "saveEngine"),
                                   {"best", "stronglyTyped"},
                                   {"int8", "fp8"},
                                   {"includeDataTransfers", "noDataTransfers"},
                                   {"tuneBuildRoutes", "tuneBuildRouteFile"},
                                   {"useCudaGraph", "noCudaGraph"},
                                   {"useSpinWait", "noSpinWait"},
                                   {"loadEngine", "remoteAutoTuningConfig"},
                                   {"loadEngine", "cpuOnly"}}) {
    if (given.contains(one) && given.contains(other)) fail("--{} and --{} exclude each other", one, other);
  }
  for (const auto& [flag, needed] : {std::pair("getPlanVersionOnly", "loadEngine"),
                                     {"weightStreamingBudget", "allowWeightStreaming"},
                                     {"saveAllEngines", "saveEngine"},
                                     {"errorOnTimingCacheMiss", "timingCacheFile"}}) {
    if (given.contains(flag) && !given.contains(needed)) fail("--{} needs --{}", flag, needed);
  }
  if (s.time_refit && s.onnx.empty() && s.refit_from.empty())
    fail("--timeRefit needs --onnx or --refitFromOnnx");
  check_validation(s, given);
  check_routes(s, given);
}

void note_build_flags_without_a_build(Settings& s, const Names& given) {
  if (s.load_engine.empty()) return;
  for (const std::string& name : split(kBuildFlags, ' ')) {
    if (given.contains(name))
      s.notes.push_back(fmt::format("--{} has no effect: the engine is already built", name));
  }
}

}  // namespace

std::vector<Settings::Path> Settings::files_read() const {
  std::vector<Path> paths = {onnx, load_engine, refit_from, route_file, calibration_cache};
  paths.insert(paths.end(), plugins.begin(), plugins.end());
  for (const Sample& sample : samples) {
    for (const Pairs& files : {sample.inputs, sample.references}) {
      for (const Pairs::Entry& file : files.entries()) paths.push_back(path_of(file.value));
    }
  }
  return paths;
}

std::vector<Settings::Path> Settings::files_written() const {
  std::vector<Path> paths = {save_engine, timing_cache_file, output_file, profile_file,
                             layers_file, times_file,        result_file};
  std::erase(paths, Path());
  for (const Pairs::Entry& file : debug_files.entries()) paths.push_back(path_of(file.value));
  return paths;
}

Settings parse_arguments(std::span<const std::string> arguments) {
  Settings settings;
  Names given;
  for (const std::string& argument : arguments) {
    const std::size_t sign = argument.find('=');
    const std::string name = argument.substr(0, sign);
    const Flag& flag = flag_named(name, argument);
    const std::string key = flag.kind == Flag::Kind::Obeyed ? split(flag.names, ' ')[0] : name.substr(2);
    const bool starts_group = kGroups.contains(key);
    if (!given.insert(key).second && !starts_group && key != "staticPlugins") fail("{} is given twice", name);
    if (starts_group)
      std::erase_if(given, [&](const std::string& other) { return kGroups.at(key).contains(other); });

    const auto value = sign == std::string::npos ? std::nullopt : std::optional(argument.substr(sign + 1));
    tools::concerning(name, [&] { apply(flag, value, settings); });
    if (!kSearchFlags.contains(key) && key != "saveEngine") {
      const bool names_files = flag.form == "FILE" || flag.form == "NAME:FILE,...";
      settings.search.arguments.push_back(names_files ? with_absolute_paths(flag, name, value.value_or(""))
                                                      : argument);
    }
    if (kGpuFlags.contains(key)) settings.gpu_flags.push_back(name);
    if (flag.kind == Flag::Kind::Ignored)
      settings.notes.push_back(fmt::format("{} has no effect: {}", name, flag.help));
  }
  check_together(settings, given);
  note_build_flags_without_a_build(settings, given);
  return settings;
}

std::string help_text() {
  std::string text = R"(Builds and times a model with kiln, from the flags of TensorRT's trtexec.

  trtexec --onnx=model.onnx --fp16 --saveEngine=model.engine
  trtexec --loadEngine=model.engine --shapes=input:8x3x224x224 --dumpProfile

SHAPES is as in input:1x3x224x224,'mask:0':1x224, and FORMATS as in fp16:chw. A * in a name matches any text.

)";
  Flag::Kind kind = Flag::Kind::Obeyed;
  for (const Flag& flag : all_flags()) {
    if (flag.kind != kind)
      text += flag.kind == Flag::Kind::Ignored ? "\nAccepted, with no effect:\n" : "\nRefused:\n";
    kind = flag.kind;
    const std::string names = fmt::format("--{}", fmt::join(split(flag.names, ' '), ", --"));
    text += kind == Flag::Kind::Obeyed
                ? fmt::format("  {:<41} {}\n", flag.form.empty() ? names : names + "=" + flag.form, flag.help)
                : fmt::format("  {}\n      {}\n", names, flag.help);
  }
  return text;
}

std::filesystem::path path_of(const std::string& text) {
  if (text.empty()) fail("the name of a file is empty");
  const char* home = std::getenv("HOME");
  return text.starts_with("~/") && home ? home + text.substr(1) : text;
}

}  // namespace kiln::trtexec
