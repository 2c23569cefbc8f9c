#include "flags.h"

#include <algorithm>
#include <cctype>

#include "common/messages.h"
#include "common/routes.h"

namespace kiln::trtexec {
namespace {

using S = Settings;
using Text = const std::string&;
using Apply = decltype(Flag::apply);
using Flags = std::vector<Flag>;
using tools::fail;

constexpr double kMebibyte = 1 << 20;

Apply set(bool S::* member, bool value = true) {
  return [=](S& s, Text /*value*/) { s.*member = value; };
}
Apply path(S::Path S::* member) {
  return [=](S& s, Text value) { s.*member = path_of(value); };
}
Apply pairs(Pairs S::* member) {
  return [=](S& s, Text value) { s.*member = Pairs(value); };
}
Apply number(double S::* member, double least) {
  return [=](S& s, Text value) { s.*member = parse_number(value, least); };
}
Apply integer(int S::* member, int least) {
  return [=](S& s, Text value) { s.*member = parse_integer(value, least); };
}

Pairs parse_shapes(Text value) {
  Pairs shapes(value);
  for (const Pairs::Entry& entry : shapes.entries()) parse_dims(entry.value);
  return shapes;
}

template <class Group>
Group& current(std::vector<Group>& groups) {
  return groups.empty() ? groups.emplace_back() : groups.back();
}

Apply corner(Pairs ProfileShapes::* member) {
  return [=](S& s, Text value) { current(s.profiles).*member = parse_shapes(value); };
}

template <class Group>
Apply start_group(std::vector<Group> S::* groups) {
  return [=](S& s, Text value) {
    if (parse_integer(value, 0) != (s.*groups).size())
      fail("number them from 0, in order, each before its own flags");
    (s.*groups).emplace_back();
  };
}

Flag ignored(Text names, Text form, Text reason, Apply check = {}) {
  return {names, form, reason, std::move(check), Flag::Kind::Ignored};
}
Flag refused(Text names, Text reason) { return {names, "", reason, {}, Flag::Kind::Refused}; }

void set_pools(S& s, Text value) {
  const Pairs pools(value);
  for (const auto& [pool, size] : pools.entries()) {
    parse_choice(pool, {"workspace", "tacticSharedMem", "dlaSRAM", "dlaLocalDRAM", "dlaGlobalDRAM"});
    const std::int64_t bytes = parse_size(size, kMebibyte);
    if (pool == "workspace") {
      s.config.workspace_limit = bytes;
    } else {
      s.notes.push_back(fmt::format("the pool {} has no effect: kiln limits only the workspace", pool));
    }
  }
}

void set_tactic_sources(S& s, Text value) {
  for (auto [source, on] : parse_switches(value)) {
    for (char& letter : source) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    parse_choice(source, {"CUBLAS", "CUBLAS_LT", "CUDNN", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS"});
    if (source == "CUDNN" || source == "CUBLAS_LT") {
      s.gpu_knobs[source == "CUDNN" ? "cudnn" : "cublas"] = on ? "1" : "0";
    } else if (source != "CUBLAS" || on) {  // of cuBLAS, kiln uses only cuBLASLt
      s.notes.push_back(fmt::format("the tactic source {} has no effect: kiln has no such source", source));
    }
  }
}

void set_aux_streams(S& s, Text value) {
  constexpr int kMostStreams = 64;
  const int extra = parse_integer(value, -1);
  if (extra >= 0) s.gpu_knobs["streams"] = std::to_string(std::min(extra + 1, kMostStreams));
}

void check_device_types(S& /*s*/, Text value) {
  const Pairs layers(value);
  for (const auto& [layer, type] : layers.entries()) {
    if (parse_choice(type, {"GPU", "DLA"}) == "DLA") fail("kiln has no DLA back end");
  }
}

void set_compatibility(S& s, Text value) {
  if (parse_choice(value, {"none", "ampere+", "sameComputeCapability"}) != "ampere+") return;
  s.config.architectures = {"sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"};
}

void set_sparsity(S& s, Text value) {
  s.prune = parse_choice(value, {"disable", "enable", "force"}) == "force";
}

void set_stripping(S& s, Text /*value*/) { s.strip_weights = s.config.refittable = true; }

void set_verbosity(S& s, Text value) {
  s.verbosity = parse_choice(value, {"layer_names_only", "detailed", "none", "default", "verbose"});
  if (value == "verbose") s.verbosity = "detailed";
}

void set_algorithm(S& s, Text value) {
  s.algorithm = parse_choice(value, {"l0", "l1", "l2", "lInf", "cos"});
  s.comparison.measure = value == "lInf"  ? Measure::LInf
                         : value == "cos" ? Measure::Cosine
                                          : parse_measure(value);
}

void set_percentiles(S& s, Text value) {
  s.percentiles.clear();
  for (Text word : split(value, ',')) s.percentiles.push_back(parse_number(word, 0, 100));
}

void set_debug_formats(S& s, Text value) {
  for (Text word : split(value, ','))
    s.debug_formats.push_back(parse_choice(word, {"summary", "numpy", "string", "raw"}));
}

Flags build_flags() {
  return {
      {"onnx", "FILE", "The model to build", path(&S::onnx)},
      {"loadEngine", "FILE", "The engine to load instead", path(&S::load_engine)},
      {"saveEngine", "FILE", "Where to save the engine", path(&S::save_engine)},
      {"minShapes", "SHAPES", "The least shapes to accept", corner(&ProfileShapes::min)},
      {"optShapes", "SHAPES", "The shapes to tune for", corner(&ProfileShapes::opt)},
      {"maxShapes", "SHAPES", "The greatest shapes to accept", corner(&ProfileShapes::max)},
      {"profile", "N", "Starts one of several sets of those three", start_group(&S::profiles)},
      {"inputIOFormats", "FORMATS", "The inputs' types and layouts",
       [](S& s, Text v) { s.input_formats = parse_formats(v); }},
      {"outputIOFormats", "FORMATS", "The outputs' types and layouts",
       [](S& s, Text v) { s.output_formats = parse_formats(v); }},
      {"fp16", "", "Permit fp16", set(&S::fp16)},
      {"bf16", "", "Permit bf16, unless fp16 is permitted", set(&S::bf16)},
      {"int8", "", "Permit int8, where the model or --calib has scales", set(&S::int8)},
      {"fp8", "", "The same for FP8", set(&S::fp8)},
      {"int4", "", "Store the weights of matrix products in 4 bits", set(&S::int4)},
      {"best", "", "Permit fp16 and int8", set(&S::best)},
      {"calib", "FILE", "A calibration cache", [](S& s, Text v) { s.calibration_cache = path_of(v); }},
      {"noTF32", "", "Keep fp32 products exact to fp32", [](S& s, Text) { s.config.tf32 = false; }},
      {"stronglyTyped", "", "Keep the model's types, whatever is permitted", set(&S::strongly_typed)},
      {"precisionConstraints", "none|prefer|obey", "Whether the next two apply",
       [](S& s, Text v) { s.precision_constraints = parse_choice(v, {"none", "prefer", "obey"}); }},
      {"layerPrecisions", "LAYER:TYPE,...", "The types that layers compute in", pairs(&S::layer_precisions)},
      {"layerOutputTypes", "LAYER:TYPE,...", "Layers whose results to keep in fp32",
       pairs(&S::layer_output_types)},
      {"memPoolSize", "workspace:SIZE", "The most scratch memory for a kernel", set_pools},
      {"workspace", "MIB", "The same",
       [](S& s, Text v) { s.config.workspace_limit = parse_size(v, kMebibyte); }},
      {"builderOptimizationLevel", "0..5", "The effort of tuning",
       [](S& s, Text v) { s.config.level = parse_integer(v, 0, 5); }},
      {"avgTiming", "N", "Measurements of each kernel",
       [](S& s, Text v) { s.config.timing_iterations = parse_integer(v, 1); }},
      {"maxTactics", "N", "The most kernels to time for a layer",
       [](S& s, Text v) { s.config.max_candidates = std::max(parse_integer(v, -1), 0); }},
      {"tilingOptimizationLevel", "0..3", "Let chains of layers run in slices that fit the L2 cache",
       [](S& s, Text v) { s.config.tiling_level = parse_integer(v, 0, 3); }},
      {"l2LimitForTiling", "BYTES", "The most of that cache to count on; -1 for all",
       [](S& s, Text v) {
         if (v != "-1") s.config.tiling_l2_limit = parse_size(v, 1);
       }},
      {"timingCacheFile", "FILE", "Read tuned choices if it exists, and write them back",
       path(&S::timing_cache_file)},
      {"noBuilderCache", "", "Use no cache at all", [](S& s, Text) { s.config.use_cache = false; }},
      {"errorOnTimingCacheMiss", "", "Fail if that file lacks a layer", set(&S::error_on_cache_miss)},
      {"maxAuxStreams", "N", "The most extra streams in a run", set_aux_streams},
      {"tacticSources", "SWITCHES", "-CUDNN and -CUBLAS_LT keep those libraries out", set_tactic_sources},
      {"hardwareCompatibilityLevel", "LEVEL", "ampere+ includes code for sm_80 to sm_120", set_compatibility},
      {"cpuOnly", "", "Build for sm_75 to sm_120 without a GPU, and stop", set(&S::cpu_only)},
      {"remoteAutoTuningConfig", "URL", "Tune on ssh://USER@HOST?remote_exec_path=KILN, and stop",
       [](S& s, Text v) { s.remote = tools::RemoteHost::parse(v); }},
      {"dumpKernelText", "", "Write the generated kernels to the folder ENGINE.kernels",
       set(&S::dump_kernels)},
      {"markUnfusedTensorsAsDebugTensors", "", "Keep each fused layer's result observable",
       set(&S::mark_unfused)},
      {"markDebug", "NAME,...", "Keep these tensors observable",
       [](S& s, Text v) { s.config.extra_outputs = split(v, ','); }},
      {"sparsity", "disable|enable|force", "force prunes the weights to 2 in 4", set_sparsity},
      {"refit", "", "Let the weights be replaced later", [](S& s, Text) { s.config.refittable = true; }},
      {"stripWeights weightless stripAllWeights", "", "Also save without them", set_stripping},
      {"refitFromOnnx", "FILE", "Take the weights from this model", path(&S::refit_from)},
      {"timeRefit", "", "Time a refit", set(&S::time_refit)},
      {"dumpRefit", "", "List the weights that can be replaced", set(&S::dump_refit)},
      {"staticPlugins plugins dynamicPlugins", "FILE", "Load a library of kiln plugins; may be repeated",
       [](S& s, Text v) { s.plugins.push_back(path_of(v)); }},
      {"enablePluginOverride", "", "Plugins replace ONNX's operators of the same name",
       set(&S::plugins_override)},
      {"skipInference buildOnly", "", "Stop after building", set(&S::skip_inference)},
      {"getPlanVersionOnly", "", "Print the release that built the engine, and stop", set(&S::version_only)},
      {"timeDeserialize", "", "Time loading the engine, and stop", set(&S::time_deserialize)},
      {"device", "N", "The GPU", integer(&S::device, 0)},
  };
}

Flags inference_flags() {
  return {
      {"shapes", "SHAPES", "The shapes to run at", [](S& s, Text v) { s.shapes = parse_shapes(v); }},
      {"useProfile", "N", "The profile to run", integer(&S::profile, 0)},
      {"loadInputs", "NAME:FILE,...", "Raw inputs; others are random",
       [](S& s, Text v) { current(s.samples).inputs = Pairs(v); }},
      {"warmUp", "MS", "How long to run before timing", number(&S::warm_up_ms, 0)},
      {"iterations", "N", "The fewest timed runs", integer(&S::iterations, 0)},
      {"duration", "SECONDS", "The least time to run for; -1 never stops", number(&S::duration_seconds, -1)},
      {"sleepTime", "MS", "A pause before the first run", number(&S::sleep_ms, 0)},
      {"idleTime", "MS", "A pause between runs", number(&S::idle_ms, 0)},
      {"infStreams streams", "N", "Contexts that run at once", integer(&S::streams, 1)},
      {"threads", "", "One host thread for each context, as there always is"},
      {"includeDataTransfers", "", "Copy inputs and outputs in every run", set(&S::transfers)},
      {"noDataTransfers", "", "Do not; the default", set(&S::transfers, false)},
      {"exposeDMA", "", "Do not overlap copies with compute", set(&S::expose_dma)},
      {"useCudaGraph", "", "Run as a CUDA graph; the default"},
      {"noCudaGraph", "", "Launch the kernels one by one", set(&S::cuda_graph, false)},
      {"useSpinWait", "", "Poll while waiting for the GPU; the default"},
      {"noSpinWait", "", "Sleep instead", set(&S::spin_wait, false)},
      {"allocationStrategy", "static|profile|runtime",
       "Size memory for all profiles, this one, or these shapes",
       [](S& s, Text v) { s.allocation = parse_choice(v, {"static", "profile", "runtime"}); }},
      {"loadRefOutputs", "NAME:FILE,...", "Raw expected outputs",
       [](S& s, Text v) { current(s.samples).references = Pairs(v); }},
      {"refPair", "N", "Starts one of several sets of inputs and expected outputs", start_group(&S::samples)},
      {"accuracyAlgorithm", "l0|l1|l2|lInf|cos", "The measure of loss", set_algorithm},
      {"atol", "X", "For l0, the absolute difference allowed",
       [](S& s, Text v) { s.comparison.atol = parse_number(v, 0); }},
      {"rtol", "X", "For l0, the relative difference allowed",
       [](S& s, Text v) { s.comparison.rtol = parse_number(v, 0); }},
      {"accuracyThreshold", "X", "An output fails at this loss or more", number(&S::threshold, 0)},
  };
}

Flags report_flags() {
  return {
      {"verbose", "", "Log every step", set(&S::verbose)},
      {"avgRuns", "N", "Runs in each line of averages", integer(&S::average_runs, 1)},
      {"percentile", "P,...", "The percentiles in the summary", set_percentiles},
      {"dumpOutput", "", "Print the last outputs", set(&S::dump_output)},
      {"exportOutput", "FILE", "Write them as JSON", path(&S::output_file)},
      {"dumpRawBindingsToFile", "", "Write each input and output to a raw file", set(&S::dump_raw)},
      {"dumpProfile", "", "Print each layer's time", set(&S::dump_profile)},
      {"exportProfile", "FILE", "Write them as JSON", path(&S::profile_file)},
      {"dumpLayerInfo", "", "Print the layers after fusion", set(&S::dump_layers)},
      {"exportLayerInfo", "FILE", "Write them as JSON", path(&S::layers_file)},
      {"profilingVerbosity nvtxMode", "LEVEL", "layer_names_only, detailed or none", set_verbosity},
      {"exportTimes", "FILE", "Write the times of every run as JSON", path(&S::times_file)},
      {"dumpOptimizationProfile", "", "Print the ranges of the inputs", set(&S::dump_ranges)},
      {"saveDebugTensors", "NAME:FILE,...", "Write marked tensors to raw files", pairs(&S::debug_files)},
      {"saveAllDebugTensors", "FORMAT,...", "Write all of them: summary, numpy, string or raw",
       set_debug_formats},
  };
}

void set_route(S& s, Text value) {
  BuilderConfig checked;
  tools::apply_route(value, checked);
  s.route = value;
}

Flags route_flags() {
  return {
      {"helpBuildRoute", "[KNOB]", "Describe the knobs, and stop", [](S& s, Text v) { s.knob_help = v; }},
      {"setBuildRoute", "ROUTE", "Build with these knobs, as in -level=4", set_route},
      {"tuneBuildRoutes", "ROUTES", "Search for the fastest, as in -level=[3|5]",
       [](S& s, Text v) { s.search.expression = v; }},
      {"tuneBuildRouteFile", "FILE", "The same, from a file", path(&S::route_file)},
      {"tuningSearch", "fast|full|mixed", "One knob at a time, every combination, or both in turn",
       [](S& s, Text v) { s.search.algorithm = parse_choice(v, {"fast", "full", "mixed"}); }},
      {"tuningTimeOut", "SECONDS", "Start no trial after this",
       [](S& s, Text v) { s.search.time_limit = parse_number(v, -1); }},
      {"tuningTrialTimeOut", "SECONDS", "Kill a trial after this; by default an hour",
       [](S& s, Text v) { s.search.trial_deadline = parse_number(v, 0); }},
      {"tuningCacheFile", "FILE", "The record of the search", path(&S::search_cache)},
      {"continue", "", "Resume the search in that file", set(&S::resume)},
      {"dryRun", "", "List the routes, and stop", set(&S::dry_run)},
      {"saveAllEngines", "", "Also keep each trial's engine",
       [](S& s, Text) { s.search.keep_all_engines = true; }},
      {"tuningResultFile", "FILE", "Write this run's time and losses as JSON", path(&S::result_file)},
  };
}

Flags ignored_flags() {
  const std::string needless = "kiln needs no such setting";
  const std::string portable = "engines hold a portable graph and no host code";
  const std::string only_dla = "it matters only with a DLA";
  return {
      ignored("explicitBatch explicitPrecision heuristic noCompilationCache asyncFileReader directIO "
              "monitorMemory",
              "", needless),
      ignored(
          "nativeInstanceNorm ni pluginInstanceNorm pi useManagedMemory ignoreParsedPluginLibs consistency",
          "", needless),
      ignored("minTiming decomposableAttentions tempdir tempfileControls persistentCacheRatio", "VALUE",
              needless),
      ignored("minShapesCalib optShapesCalib maxShapesCalib calibProfile", "VALUE",
              "the ranges come from --calib"),
      ignored("allowWeightStreaming", "", "weights stay on the device"),
      ignored("weightStreamingBudget", "SIZE", "weights stay on the device"),
      ignored("preview", "SWITCHES", needless, [](S&, Text v) { parse_switches(v); }),
      ignored("versionCompatible vc excludeLeanRuntime", "", portable),
      ignored("leanDLLPath useRuntime", "VALUE", portable),
      ignored("runtimePlatform", "SameAsBuild", portable,
              [](S&, Text v) {
                if (v != "SameAsBuild") fail("kiln runs only on Linux");
              }),
      ignored("allowGPUFallback adjustForDLA", "", only_dla),
      ignored("layerDeviceTypes", "LAYER:GPU,...", only_dla, check_device_types),
      ignored("useDLACore", "-1", only_dla,
              [](S&, Text v) {
                if (parse_integer(v, -1) >= 0) fail("kiln has no DLA back end");
              }),
      ignored("separateProfileRun", "", "layers are always timed in a run of their own"),
  };
}

Flags refused_flags() {
  return {
      refused("uff uffInput uffNHWC deploy model output", "convert the model to ONNX"),
      refused("maxBatch batch", "give the batch size in --shapes"),
      refused("setPluginsToSerialize", "engines hold no host code"),
      refused("distributiveIndependence", "kiln does not guarantee it"),
      refused("buildDLAStandalone reportCapabilityDLA uint8AsymmetricQuantizationDLA",
              "kiln has no DLA back end"),
      refused("safe restricted safetyPlugins", "kiln is not certified for safety"),
  };
}

}  // namespace

const std::vector<Flag>& all_flags() {
  static const Flags kFlags = [] {
    Flags flags;
    for (const auto group :
         {build_flags, inference_flags, report_flags, route_flags, ignored_flags, refused_flags}) {
      std::ranges::move(group(), std::back_inserter(flags));
    }
    return flags;
  }();
  return kFlags;
}

}  // namespace kiln::trtexec
