#include "video/processor.h"

#include "frames/picture_model.h"
#include "video/tile_choice.h"

namespace kiln::video {
namespace {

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

// An engine cannot be extended, so the conversions become engines on either side of it.
frames::Chain chain_around(const Engine& model, const Conversion& conversion, BuilderConfig config) {
  const PortInfo& input = model.inputs()[0];
  PortInfo output = model.outputs()[0];
  Context context(model);
  const Extents shape = frames::picture_shape(conversion.channels.count(), conversion.tile);
  context.set_input(input.name, model.device().allocate(input.dtype, shape));
  output.shape = context.output_shape(output.name);
  config.precision = DType::F32;
  return {build(conversion.before(input), config), model, build(conversion.after(output), config)};
}

frames::Chain chain_for(const Options& options, const tools::Model& model, Conversion conversion,
                        const Device& device) {
  const BuilderConfig config = config_for(options, device);
  if (!model.network()) {
    const bool loaded_there = model.engine().device().name() == device.name();
    return chain_around(loaded_there ? model.engine() : load(options.model, config), conversion, config);
  }
  conversion.precision = config.precision;
  return {tools::concerning(options.model.string(),
                            [&] { return build(conversion.around(*model.network()), config); })};
}

}  // namespace

Processor::Processor(const Options& options, const Format& source, const Format& result)
    : source_(source), result_(result) {
  const Device device(options.devices[0]);
  const BuilderConfig config = config_for(options, device);
  const tools::Model model(options.model, config);
  if (!model.network() && (!options.precision.empty() || !options.keep_wide.empty()))
    tools::fail("a saved engine has its precision already");
  const PortInfo port = frames::picture_input(model.inputs(), model.outputs());
  if (!is_float(port.dtype)) tools::fail("the model must take floats in 0..1, not {}", name_of(port.dtype));
  channels_ = Channels::of(port.shape[1] == kUnknownExtent ? 3 : port.shape[1], options.interpolation > 1);
  if (channels_.luma_only && (source_.is_rgb() || result_.is_rgb()))
    tools::fail("a model of luma needs YUV in and out");

  const bool subsampled = source_.subsampling().width > 1 || result_.subsampling().width > 1;
  const frames::Tiling tiling =
      choose_tiling(options, {model, config, channels_.count(), source.size, subsampled});

  const Conversion conversion = {source_, result_, channels_, tiling.tile, options.clamps};
  std::vector<frames::Chain> chains;
  for (const std::string& name : options.devices) {
    const Device next(name);
    tools::tell(LogLevel::Info, fmt::format("running on {} ({})", next.name(), next.description()));
    chains.push_back(chain_for(options, model, conversion, next));
  }
  runner_.emplace(chains, conversion.host_shapes(), tiling, options.streams);

  const frames::Size scale = runner_->scale();
  result_.size = {source.size.width * scale.width, source.size.height * scale.height};
  if (channels_.time && (result_.size != source.size || result_.pixels != source.pixels))
    tools::fail(
        "--interpolate keeps the source's frames, so it changes neither their size nor between RGB and YUV");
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
