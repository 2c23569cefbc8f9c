#include "vapoursynth/model.h"

#include <algorithm>
#include <cstring>

#include "common/messages.h"
#include "common/model.h"
#include "frames/picture_model.h"
#include "frames/runner.h"

namespace kiln::vapoursynth {
namespace {

using frames::Size;
using tools::fail;
using Node = std::shared_ptr<VSNode>;
using Frame = std::shared_ptr<const VSFrame>;

// The clips, seen as one picture of many channels.
struct Clips {
  std::vector<Node> nodes;
  VSVideoInfo first{};
  DType dtype = DType::F32;
  std::int64_t channels = 0;

  Size size() const { return {first.width, first.height}; }
};

DType dtype_of(const VSVideoFormat& format) {
  if (format.sampleType == stFloat) return format.bitsPerSample == 16 ? DType::F16 : DType::F32;
  if (format.bitsPerSample == 8) return DType::U8;
  if (format.bitsPerSample == 16) return DType::U16;
  fail("clips of {}-bit integers cannot be a model's input", format.bitsPerSample);
}

Clips read_clips(const Arguments& arguments) {
  const VSAPI* api = arguments.api;
  Clips clips;
  for (int i = 0; i < arguments.count("clips"); ++i) {
    clips.nodes.emplace_back(api->mapGetNode(arguments.map, "clips", i, nullptr), api->freeNode);
    const VSVideoInfo& info = *api->getVideoInfo(clips.nodes.back().get());
    if (info.width == 0 || info.format.colorFamily == cfUndefined)
      fail("clips must have a constant format and size");
    if (info.format.subSamplingW != 0 || info.format.subSamplingH != 0) fail("clips must not be subsampled");
    if (i == 0) clips.first = info;
    if (Size{info.width, info.height} != clips.size()) fail("clips must have the same size");
    if (info.numFrames != clips.first.numFrames) fail("clips must have the same number of frames");
    if (dtype_of(info.format) != dtype_of(clips.first.format)) fail("clips must have the same sample type");
    clips.channels += info.format.numPlanes;
  }
  clips.dtype = dtype_of(clips.first.format);
  return clips;
}

BuilderConfig read_config(const Arguments& arguments, DType samples) {
  BuilderConfig config;
  config.device = arguments.device().name();
  config.level = arguments.integer("level", config.level);
  const std::string precision = arguments.text("precision");
  config.precision = samples == DType::F16 ? DType::F16 : DType::F32;
  if (!precision.empty()) config.precision = parse_precision(precision);
  if (is_float(samples)) config.io_type = samples;
  for (int i = 0; i < arguments.count("keep_wide"); ++i)
    config.keep_wide.push_back(arguments.text("keep_wide", i));
  return config;
}

tools::Model open_model(const std::string& path, const BuilderConfig& config, bool drop_in) {
  try {
    return {path, config};
  } catch (const Error& error) {
    if (!drop_in) throw;
    // Scripts look for these words, and otherwise trust the file for ever.
    throw Error("engine deserialization failed: " + error.cause(),
                fmt::format("delete {} to have it built again", path));
  }
}

// An engine picks its kernels by the shape, so it is enough that some profile covers that.
void require_profile(const Engine& engine, const std::string& input, const Extents& shape) {
  std::vector<std::string> ranges;
  for (const Profile& profile : engine.profiles()) {
    if (!profile.shapes.contains(input) || profile.shapes.at(input).contains(shape)) return;
    ranges.push_back(format_as(profile.shapes.at(input)));
  }
  if (ranges.empty()) return;
  fail("no valid optimization profile found for {}: the engine takes {}", shape_text(shape),
       fmt::to_string(fmt::join(ranges, " or ")));
}

frames::Tiling read_tiling(const Arguments& arguments, Size frame, const PortInfo& port) {
  const std::optional<Size> asked = arguments.size("tilesize");
  const Size tile = frames::size_for(port, asked.value_or(frame));
  const Size overlap = arguments.size("overlap").value_or(Size{});
  if (overlap != Size{} && !asked) fail("an overlap needs a tilesize");
  if (tile.width < 1 || tile.height < 1) fail("tilesize must be positive");
  // Scripts give the frame's size to mean "one tile", which a larger fixed model can serve by padding.
  const bool pads = asked == frame && tile.width >= frame.width && tile.height >= frame.height;
  if (asked && tile != *asked && !pads)
    fail("tilesize is {}x{}, but the model takes only {}x{}", asked->width, asked->height, tile.width,
         tile.height);
  return {frame, tile, overlap};
}

class Filter {
 public:
  Filter(const Arguments& arguments, bool drop_in, VSCore* core)
      : api_(arguments.api), clips_(read_clips(arguments)), prefix_(arguments.text("flexible_output_prop")) {
    const std::string path = arguments.text("engine_path");
    const BuilderConfig config = read_config(arguments, clips_.dtype);
    if (config.device == "cpu" && arguments.count("device") == 0 && log_level() <= LogLevel::Warning)
      fmt::print(stderr, "kiln: there is no GPU, so {} runs on the CPU\n", path);
    const tools::Model model = open_model(path, config, drop_in);

    const PortInfo port = frames::picture_input(model.inputs(), model.outputs());
    if (port.dtype != clips_.dtype)
      fail("the clips' samples are {}, but the model takes {}", name_of(clips_.dtype), name_of(port.dtype));
    if (port.shape[1] != kUnknownExtent && port.shape[1] != clips_.channels)
      fail("the clips have {} planes, but the model takes {}", clips_.channels, port.shape[1]);
    frames::Tiling tiling = read_tiling(arguments, clips_.size(), port);
    tiling.trim_as_vstrt = drop_in;

    const Extents shape = frames::picture_shape(clips_.channels, tiling.tile);
    const Engine engine = model.engine({{port.name, Tensor(port.dtype, shape, nullptr)}});
    require_profile(engine, port.name, shape);
    const int streams = arguments.integer("num_streams", 1);
    runner_.emplace(std::vector<frames::Chain>{{engine}}, frames::HostShapes{{port.name, shape}}, tiling,
                    streams);
    describe_output(core);
  }

  const VSVideoInfo& info() const { return info_; }
  const std::vector<Node>& sources() const { return clips_.nodes; }
  bool is_flexible() const { return !prefix_.empty(); }
  std::int64_t output_channels() const { return runner_->outputs()[0].shape()[1]; }

  const VSFrame* frame(int n, VSFrameContext* context, VSCore* core) {
    std::vector<Frame> held;
    std::vector<frames::Plane> source, result;
    for (const Node& node : clips_.nodes) {
      const VSFrame* frame =
          held.emplace_back(api_->getFrameFilter(n, node.get(), context), api_->freeFrame).get();
      for (int p = 0; p < api_->getVideoFrameFormat(frame)->numPlanes; ++p) {
        auto* samples = const_cast<std::uint8_t*>(api_->getReadPtr(frame, p));
        source.push_back({samples, api_->getStride(frame, p), clips_.size()});
      }
    }

    const auto new_frame = [&] {
      VSFrame* frame = api_->newVideoFrame(&info_.format, info_.width, info_.height, held[0].get(), core);
      held.emplace_back(frame, api_->freeFrame);
      return frame;
    };
    VSFrame* output = new_frame();
    for (int c = 0; c < output_channels(); ++c) {
      VSFrame* frame = is_flexible() ? new_frame() : output;
      const int p = is_flexible() ? 0 : c;
      result.push_back({api_->getWritePtr(frame, p), api_->getStride(frame, p), {info_.width, info_.height}});
      const std::string key = prefix_ + std::to_string(c);
      if (is_flexible() &&
          api_->mapSetFrame(api_->getFramePropertiesRW(output), key.c_str(), frame, maReplace) != 0)
        fail("'{}' cannot be the name of a frame property", key);
    }
    if (is_flexible())
      std::memset(api_->getWritePtr(output, 0), 0, api_->getStride(output, 0) * info_.height);
    runner_->run(source, result);
    return api_->addFrameRef(output);
  }

 private:
  void describe_output(VSCore* core) {
    const DType dtype = runner_->outputs()[0].dtype();
    if (dtype != DType::F32 && dtype != DType::F16 && dtype != DType::U8 && dtype != DType::U16)
      fail("a clip cannot hold the model's {} output", name_of(dtype));
    if (!is_flexible() && output_channels() != 1 && output_channels() != 3) {
      throw Error(fmt::format("the model gives {} planes, and a clip has 1 or 3", output_channels()),
                  "set flexible_output_prop");
    }
    info_ = clips_.first;
    info_.width *= static_cast<int>(runner_->scale().width);
    info_.height *= static_cast<int>(runner_->scale().height);
    api_->queryVideoFormat(&info_.format, is_flexible() || output_channels() == 1 ? cfGray : cfRGB,
                           is_float(dtype) ? stFloat : stInteger, bits_of(dtype), 0, 0, core);
  }

  const VSAPI* api_;
  Clips clips_;
  std::string prefix_;
  std::optional<frames::Runner> runner_;
  VSVideoInfo info_{};
};

const VSFrame* get_frame(int n, int reason, void* instance, void** /*state*/, VSFrameContext* context,
                         VSCore* core, const VSAPI* api) {
  auto& filter = *static_cast<Filter*>(instance);
  if (reason == arInitial) {
    for (const Node& node : filter.sources()) api->requestFrameFilter(n, node.get(), context);
  } else if (reason == arAllFramesReady) {
    try {
      return filter.frame(n, context, core);
    } catch (const std::exception& error) {
      api->setFilterError(fmt::format("Model: frame {}: {}", n, error.what()).c_str(), context);
    }
  }
  return nullptr;
}

void free_filter(void* instance, VSCore* /*core*/, const VSAPI* /*api*/) {
  delete static_cast<Filter*>(instance);
}

}  // namespace

void create_model(const Arguments& arguments, bool drop_in, VSMap* result, VSCore* core) {
  constexpr LogLevel kLevels[] = {LogLevel::Off, LogLevel::Error, LogLevel::Warning, LogLevel::Info,
                                  LogLevel::Debug};
  if (arguments.count("verbosity") > 0)
    set_log_level(kLevels[std::clamp(arguments.integer("verbosity", 0), 0, 4)]);

  const VSAPI* api = arguments.api;
  auto* filter = new Filter(arguments, drop_in, core);  // VapourSynth owns it, and calls free_filter
  std::vector<VSFilterDependency> dependencies;
  for (const Node& node : filter->sources()) dependencies.push_back({node.get(), rpStrictSpatial});
  if (filter->is_flexible()) api->mapSetInt(result, "num_planes", filter->output_channels(), maReplace);
  api->createVideoFilter(result, "Model", &filter->info(), get_frame, free_filter, fmParallel,
                         dependencies.data(), static_cast<int>(dependencies.size()), filter, core);
}

}  // namespace kiln::vapoursynth
