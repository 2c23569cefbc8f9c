// The grammar of `kiln video`.
#include <CLI/CLI.hpp>
#include <csignal>
#include <nlohmann/json.hpp>
#include <regex>
#include <set>

#include "common/number_check.h"
#include "common/report.h"
#include "kiln/profile.h"
#include "video/job.h"
#include "video/libav.h"

namespace kiln::video {
namespace {

constexpr int kUsageStatus = 2;
const CLI::Validator kPositive = CLI::Range(1, 1 << 30).description("");

void add_size(CLI::App& app, const std::string& name, std::optional<frames::Size>& size,
              const std::string& help) {
  const auto parse = [&size, name](const std::string& text) {
    const Extents sides = parse_shape(text);
    if (sides.empty() || sides.size() > 2 || sides.front() < 1 || sides.back() < 1)
      tools::fail("{} takes WIDTHxHEIGHT, not '{}'", name, text);
    size = {sides.front(), sides.back()};
  };
  app.add_option_function<std::string>(name, parse, help)->type_name("WxH");
}

SegmentRange parse_segments(const std::string& text) {
  std::smatch parts;
  if (!std::regex_match(text, parts, std::regex(R"((\d{0,9}):(\d{0,9})(?::([1-9]\d{0,8})?)?)")))
    throw CLI::ValidationError("--segments takes FIRST:END or FIRST:END:STEP, not '" + text + "'");
  SegmentRange range;
  for (int i = 1; std::int64_t* part : {&range.first, &range.end, &range.step}) {
    if (const std::string digits = parts[i++]; !digits.empty()) *part = std::stoll(digits);
  }
  return range;
}

void add_options(CLI::App& app, Options& o) {
  app.add_option("SOURCE", o.source, "A video, a folder of pictures, or - for y4m")
      ->type_name("")
      ->required();
  app.add_option("-m,--model", o.model, "An ONNX file or a saved engine")->type_name("FILE")->required();
  app.add_option("-o,--output", o.output, "A video, a folder/ for PNG files, or - for y4m")
      ->type_name("FILE")
      ->required();
  app.add_flag("--overwrite", o.overwrite, "Replace an existing output, or unfinished work on it");
  app.add_flag("--resume", o.resume, "Carry on from the last finished segment");
  app.add_option("--segment", o.segment_frames, "The frames in a segment")
      ->check(kPositive)
      ->capture_default_str();
  app.add_option_function<std::string>(
         "--segments", [&o](const std::string& text) { o.segments = parse_segments(text); },
         "Make only these, beside other processes; --resume then joins them")
      ->type_name("FIRST:END[:STEP]");
  app.add_flag("--tune-only", o.tune_only, "With --segments 0:0, fill the cache for later workers")
      ->needs("--segments");
  app.add_flag("--json", o.json, "Print the results as JSON");
  app.add_flag_callback("-v,--verbose", [] { set_log_level(LogLevel::Debug); }, "Log every step");
  app.add_flag_callback("-q,--quiet", [] { set_log_level(LogLevel::Error); }, "Log nothing but errors");

  app.option_defaults()->group("Source");
  app.add_option("--matrix", o.matrix, "In place of the source's tag")
      ->check(CLI::IsMember({"bt709", "smpte170m", "bt470bg", "bt2020nc"}));
  app.add_option("--range", o.range, "In place of the source's tag")
      ->check(CLI::IsMember({"limited", "full"}));
  app.add_option("--rate", o.folder_rate, "The frame rate of a folder")->capture_default_str();
  app.add_flag("--accept-damage", o.accept_damage, "Warn of damage and carry on, rather than stop");

  app.option_defaults()->group("Model");
  app.add_option("--device", o.devices, "Frames are spread over several")
      ->type_name("auto|cpu|cuda[:N],...")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--precision", o.precision, "By default fp16 on a GPU")->type_name("fp32|fp16|bf16");
  app.add_option("--keep-wide", o.keep_wide, "Layers that keep the model's types")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  app.add_option("--level", o.level, "The tuning effort")
      ->check(CLI::Range(0, 5).description(""))
      ->type_name("0..5")
      ->capture_default_str();
  app.add_option("--streams", o.streams, "The frames that a device computes at once, each in its own memory")
      ->check(CLI::Range(1, 64).description(""))
      ->type_name("1..64")
      ->capture_default_str();
  app.add_flag_callback(
      "--no-clamp", [&o] { o.clamps = false; }, "Let colours outside 0..1 through the model");
  app.add_option("--interpolate", o.interpolation, "Multiply the frame rate, with a RIFE-style model")
      ->check(CLI::Range(2, 64).description(""))
      ->type_name("2..64");
  app.add_option("--scene-threshold", o.scene_threshold, "The mean difference in luma that counts as a cut")
      ->check(tools::number_within(0, 1))
      ->needs("--interpolate")
      ->capture_default_str();

  app.option_defaults()->group("Tiles");
  app.add_option("--memory", o.memory_mib, "The most that a device may use before frames are tiled")
      ->type_name("MIB")
      ->check(kPositive);
  add_size(app, "--tile", o.tile, "Use tiles of this size, overlap included");
  app.add_option("--overlap", o.overlap, "By default the model's receptive radius")
      ->check(CLI::Range(0, 1 << 30).description(""));
  app.add_option("--align", o.alignment, "The multiple that sizes must be; by default from the graph")
      ->check(kPositive);

  app.option_defaults()->group("Encoding");
  app.add_option("--codec", o.encoder.codec, "An encoder of FFmpeg's; by default libsvtav1");
  app.add_option("--quality", o.encoder.quality, "Its constant quality: lower is better");
  app.add_option("--encoder-option", o.encoder.settings, "Any other option of FFmpeg's")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  add_size(app, "--size", o.encoder.size, "Resize the model's result");
  app.add_option("--ffmpeg", o.encoder.program, "The program that encodes, such as one with x264")
      ->type_name("FILE");
}

std::string decisive_options(const CLI::App& app) {
  const std::set<std::string> others = {"SOURCE",    "--model",         "--output",    "--overwrite",
                                        "--resume",  "--segments",      "--verbose",   "--quiet",
                                        "--streams", "--accept-damage", "--tune-only", "--json"};
  std::string text;
  for (const CLI::Option* option : app.get_options()) {
    if (option->count() > 0 && !others.contains(option->get_name()))
      text += fmt::format("{} {}\n", option->get_name(), option->results());
  }
  return text;
}

int run(int argc, char** argv) {
  CLI::App app("Run a model on every frame of a video.", "kiln video");
  app.get_formatter()->column_width(36);
  app.get_formatter()->right_column_width(74);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(R"(Examples:
  kiln video in.mkv -m up.onnx -o out.mkv
  kiln video in.mkv -m up.onnx -o out.mkv --ffmpeg /usr/bin/ffmpeg --codec libx265 --quality 16
  kiln video in.mkv -m rife.onnx -o out.mkv --interpolate 2

With --ray ADDRESS, the segments are spread over a Ray cluster's workers: see docs/ray.md.)");
  Options options;
  options.encoder.program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("ffmpeg");
  add_options(app, options);
  try {
    app.parse(argc, argv);
    options.decisive = decisive_options(app);
    if (options.json && options.output == "-")
      throw CLI::ValidationError("--json and the video cannot both go to standard output");
    const Outcome outcome = run_job(options);
    if (options.json && !options.segments) {
      fmt::print("{}", tools::json_text(
                           {{"output", options.output}, {"frames", outcome.frames}, {"fps", outcome.fps}}));
    }
    return EXIT_SUCCESS;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    tools::tell(LogLevel::Error, Error(error.what(), "see `kiln video --help`").what());
    return kUsageStatus;
  } catch (const std::exception& error) {
    tools::tell(LogLevel::Error, error.what());
    if (options.json && !options.segments) fmt::print("{}", tools::json_text({{"error", error.what()}}));
    return EXIT_FAILURE;
  }
}

}  // namespace
}  // namespace kiln::video

int main(int argc, char** argv) {
  if (std::getenv("KILN_LOG") == nullptr) kiln::set_log_level(kiln::LogLevel::Info);
  kiln::set_log_sink(kiln::tools::tell);
  av_log_set_level(AV_LOG_ERROR);
  setenv("SVT_LOG", "1", 0);      // that encoder ignores FFmpeg's log level
  std::signal(SIGPIPE, SIG_IGN);  // a reader that has gone is then an error with a message
  return kiln::video::run(argc, argv);
}
