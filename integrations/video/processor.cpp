#include "video/processor.h"

#include "frames/picture_model.h"
#include "video/tile_choice.h"

namespace kiln::video {
namespace {

// One each for the upload, the network and the download.
constexpr int kGpuStreams = 3;

BuilderConfig config_for(const Options& options, const Device& device) {
  BuilderConfig config;
  config.device = device.name();
  config.level = options.level;
  config.keep_wide = options.keep_wide;
  config.precision = device.is_gpu() ? DType::F16 : DType::F32;
  if (!options.precision.empty()) config.precision = parse_precision(options.precision);
  config.progress = tools::progress_bar();
  return config;
}

}  // namespace

Processor::Processor(const Options& options, const Format& source, bool to_rgb)
    : source_(source), result_(converted(source, to_rgb)) {
  const Device device(options.devices[0]);
  const BuilderConfig config = config_for(options, device);
  const tools::Model model(options.model, config);
  if (!model.network() && (!options.precision.empty() || !options.keep_wide.empty()))
    tools::fail("a saved engine has its precision already");
  const PortInfo port = frames::picture_input(model.inputs(), model.outputs());
  if (!is_float(port.dtype)) tools::fail("the model must take floats in 0..1, not {}", name_of(port.dtype));
  channels_ = Channels::of(port.shape[1] == kUnknownExtent ? 3 : port.shape[1], options.interpolation > 1);
  if (channels_.luma_only && (source_.is_rgb() || to_rgb))
    tools::fail("a model of luma needs YUV in and out");

  const int streams = options.streams > 0 ? options.streams : device.is_gpu() ? kGpuStreams : 1;
  const bool subsampled = source_.subsampling().width > 1 || result_.subsampling().width > 1;
  const frames::Tiling tiling =
      choose_tiling(options, {model, config, channels_.count(), source.size, subsampled, streams});

  const Tensor sample(port.dtype, frames::picture_shape(channels_.count(), tiling.tile), nullptr);
  std::vector<frames::Chain> chains;
  for (const std::string& name : options.devices) {
    const Device next(name);
    tools::tell(LogLevel::Info, fmt::format("running on {} ({})", next.name(), next.description()));
    const tools::Model own = chains.empty() ? model : tools::Model(options.model, config_for(options, next));
    chains.push_back(chain_for(own.engine({{port.name, sample}}), tiling.tile, options.level));
  }
  runner_.emplace(chains, host_shapes(source_, channels_, tiling.tile), tiling, streams);

  const frames::Size scale = runner_->scale();
  result_.size = {source.size.width * scale.width, source.size.height * scale.height};
  result_.rate = av_mul_q(source.rate, {options.interpolation, 1});
  if (channels_.time && (result_.size != source.size || result_.pixels != source.pixels))
    tools::fail(
        "--interpolate keeps the source's frames, so it changes neither their size nor between RGB and YUV");
}

frames::Chain Processor::chain_for(const Engine& model, frames::Size tile, int level) const {
  const PortInfo& input = model.inputs()[0];
  PortInfo output = model.outputs()[0];
  Context context(model);
  context.set_input(input.name,
                    model.device().allocate(input.dtype, frames::picture_shape(channels_.count(), tile)));
  output.shape = context.output_shape(output.name);
  frames::scale_of(output.shape, tile);
  if (const int wanted = channels_.luma_only ? 1 : 3; output.shape[1] != wanted)
    tools::fail("the model gives {} channels, where one frame has {}", output.shape[1], wanted);

  BuilderConfig exact;
  exact.device = model.device().name();
  exact.level = level;
  exact.tf32 = false;
  return {build(unpacking(source_, channels_, tile, input), exact), model,
          build(packing(result_, channels_, tile, output), exact)};
}

void Processor::run(const std::vector<Frame>& window, float time, const AVFrame& result) {
  std::vector<frames::Plane> planes;
  for (const Frame& frame : window) {
    for (const frames::Plane& plane : source_.planes_of(*frame)) planes.push_back(plane);
  }
  if (channels_.time) planes.push_back({reinterpret_cast<std::uint8_t*>(&time), sizeof time, {1, 1}});
  runner_->run(planes, result_.planes_of(result));
}

}  // namespace kiln::video
