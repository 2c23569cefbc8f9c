#include "video/colour.h"

extern "C" {
#include <libavutil/csp.h>
}

#include <cmath>
#include <numbers>

#include "frames/picture_model.h"
#include "video/graph.h"

namespace kiln::video {
namespace {

using frames::picture_shape;
using frames::Size;
using Value = Graph::Value;

constexpr const char* kTime = "video/time";
std::string first_plane(int frame) { return fmt::format("video/first plane {}", frame); }
std::string other_planes(int frame) { return fmt::format("video/other planes {}", frame); }

// code = value * span + zero, for luma and RGB in 0..1 and chroma in -0.5..0.5.
struct Codes {
  double span, zero;
};

Codes codes_of(const Format& format, bool chroma) {
  const double unit = 1 << (format.depth() - 8);
  const double zero = chroma && !format.is_rgb() ? 128 * unit : 0;
  if (format.range == AVCOL_RANGE_JPEG) return {256 * unit - 1, zero};
  return chroma ? Codes{224 * unit, zero} : Codes{219 * unit, 16 * unit};
}

struct Shares {
  double red, green, blue;  // in luma

  explicit Shares(AVColorSpace space) {
    const AVLumaCoefficients* shares = av_csp_luma_coeffs_from_avcsp(space);
    if (shares == nullptr || space == AVCOL_SPC_YCGCO || space == AVCOL_SPC_BT2020_CL)
      tools::fail("the colour matrix {} is not supported", av_color_space_name(space));
    red = av_q2d(shares->cr);
    blue = av_q2d(shares->cb);
    green = 1 - red - blue;
  }

  /// What Cb and Cr add to luma, for red, green and blue.
  Graph::Matrix from_chroma() const {
    const double to_blue = 2 * (1 - blue), to_red = 2 * (1 - red);
    return {{0, to_red}, {-to_blue * blue / green, -to_red * red / green}, {to_blue, 0}};
  }
  Graph::Matrix to_luma() const { return {{red, green, blue}}; }
  Graph::Matrix to_chroma() const {
    const double cb = 0.5 / (1 - blue), cr = 0.5 / (1 - red);
    return {{-red * cb, -green * cb, 0.5}, {0.5, -green * cr, -blue * cr}};
  }
};

// Chroma along one axis.
struct ChromaAxis {
  int axis;
  std::int64_t step;
  double offset;  // of the first sample from the first pixel
};

std::array<ChromaAxis, 2> chroma_axes(const Format& format) {
  int x = 0, y = 0;  // in 256ths of a pixel
  av_chroma_location_enum_to_pos(&x, &y, format.siting);
  const Size step = format.subsampling();
  return {{{Graph::kRows, step.height, step.height > 1 ? y / 256.0 : 0},
           {Graph::kColumns, step.width, step.width > 1 ? x / 256.0 : 0}}};
}

Value upsample(Graph& g, Value chroma, const Format& format) {
  for (const auto& [axis, step, offset] : chroma_axes(format)) {
    const double pitch = 1.0 / static_cast<double>(step);
    chroma = g.resample(chroma, axis, chroma.shape[axis] * step, -offset * pitch, pitch);
  }
  return chroma;
}

// Interpolating and then averaging blurs by (1, 6, 1) / 8 at any siting. This is the inverse of that, so that
// chroma which the model leaves alone comes back as it was. The outermost taps take what is left of the tail.
std::vector<double> unblurring_taps() {
  constexpr double kCentre = std::numbers::sqrt2, kRatio = 2 * std::numbers::sqrt2 - 3;
  constexpr double kFirst = kCentre * kRatio, kSecond = kFirst * kRatio,
                   kRest = kSecond * kRatio / (1 - kRatio);
  return {kRest, kSecond, kFirst, kCentre, kFirst, kSecond, kRest};
}

Value downsample(Graph& g, Value chroma, const Format& format) {
  for (const auto& [axis, step, offset] : chroma_axes(format)) {
    if (step == 1) continue;
    chroma = offset == 0.5 ? g.filter(chroma, axis, {0.5, 0.5}, 0, 2)
                           : g.filter(chroma, axis, {0.25, 0.5, 0.25}, offset == 0 ? 1 : 0, 2);
  }
  for (const auto& [axis, step, offset] : chroma_axes(format)) {
    if (step > 1) chroma = g.filter(chroma, axis, unblurring_taps(), 3, 1);
  }
  return chroma;
}

// A frame's first plane and its other two, as values rather than codes.
struct Planes {
  Value first, others;
};

Value read_codes(Graph& g, const Format& format, const frames::HostShapes::value_type& port, bool chroma) {
  const Codes codes = codes_of(format, chroma);
  return g.affine(g.input({port.first, format.sample_type(), port.second}), 1 / codes.span,
                  -codes.zero / codes.span);
}

void write_codes(Graph& g, const Format& format, const Value& x, bool chroma) {
  const Codes codes = codes_of(format, chroma);
  const Value exact = g.clamp(g.affine(x, codes.span, codes.zero), 0, (1 << format.depth()) - 1);
  g.output(chroma ? "video/other planes" : "video/first plane", format.sample_type(), g.round(exact));
}

Value to_rgb(Graph& g, const Planes& planes, const Format& format) {
  if (format.is_rgb())
    return g.concat({g.channel(planes.others, 1), planes.first, g.channel(planes.others, 0)});
  const Value tint = g.mix(Shares(format.matrix).from_chroma(), upsample(g, planes.others, format));
  return g.add(planes.first, tint);
}

Planes from_rgb(Graph& g, const Value& rgb, const Format& format) {
  if (format.is_rgb()) return {g.channel(rgb, 1), g.concat({g.channel(rgb, 2), g.channel(rgb, 0)})};
  const Shares shares(format.matrix);
  return {g.mix(shares.to_luma(), rgb), downsample(g, g.mix(shares.to_chroma(), rgb), format)};
}

// For models of luma: the source's chroma, enlarged and at the same siting.
Value enlarged(Graph& g, Value chroma, const Format& format, Size scale) {
  for (const auto& [axis, step, offset] : chroma_axes(format)) {
    const std::int64_t factor = axis == Graph::kRows ? scale.height : scale.width;
    const double pitch = 1.0 / static_cast<double>(factor);
    const double first = (offset + 0.5) * (pitch - 1) / static_cast<double>(step);
    chroma = g.resample(chroma, axis, chroma.shape[axis] * factor, first, pitch);
  }
  return chroma;
}

void append_grids(Graph& g, std::vector<Value>& parts, Size tile) {
  const Extents plane = picture_shape(1, tile);
  std::vector<Value> steps;
  for (const int axis : {Graph::kColumns, Graph::kRows}) {
    const double step = 2.0 / static_cast<double>(plane[axis] - 1);
    std::vector<double> positions;
    for (std::int64_t i = 0; i < plane[axis]; ++i) positions.push_back(static_cast<double>(i) * step - 1);
    Extents along = {1, 1, 1, 1};
    along[axis] = plane[axis];
    parts.push_back(g.expand(g.constant(along, positions), plane));
    steps.push_back(g.expand(g.constant({}, {step}), plane));
  }
  parts.insert(parts.end(), steps.begin(), steps.end());
}

Value unpack(Graph& g, const Conversion& conversion) {
  const auto& [source, result, channels, tile, clamps, precision] = conversion;
  const frames::HostShapes ports = conversion.host_shapes();
  // The precision rules would keep what comes of 16-bit integers in f32, and the first layer with it.
  constexpr int kF16Digits = 11;
  const bool narrows = precision != DType::F32 && source.depth() > 8 && source.depth() < kF16Digits;
  std::vector<Value> parts;
  for (int frame = 0; frame < channels.frames; ++frame) {
    const Value first = read_codes(g, source, ports[2 * frame], false);
    Value picture = channels.luma_only
                        ? first
                        : to_rgb(g, {first, read_codes(g, source, ports[2 * frame + 1], true)}, source);
    if (clamps) picture = g.clamp(picture, 0, 1);
    parts.push_back(narrows ? g.rounded_to(DType::F16, picture) : picture);
  }
  if (channels.time)
    parts.push_back(g.expand(g.input({kTime, DType::F32, ports.back().second}), picture_shape(1, tile)));
  if (channels.grids) append_grids(g, parts, tile);
  return g.concat(parts);
}

void pack(Graph& g, const Conversion& conversion, Value picture) {
  const auto& [source, result, channels, tile, clamps, precision] = conversion;
  const Size scale = frames::scale_of(picture.shape, tile);
  if (const int wanted = channels.luma_only ? 1 : 3; picture.shape[1] != wanted)
    tools::fail("the model gives {} channels, where one frame has {}", picture.shape[1], wanted);
  if (clamps) picture = g.clamp(picture, 0, 1);
  const Planes planes =
      channels.luma_only
          ? Planes{picture,
                   enlarged(g, read_codes(g, source, conversion.host_shapes()[1], true), source, scale)}
          : from_rgb(g, picture, result);
  write_codes(g, result, planes.first, false);
  write_codes(g, result, planes.others, true);
}

}  // namespace

Channels Channels::of(std::int64_t count, bool interpolates) {
  if (interpolates) {
    if (count != 7 && count != 11)
      tools::fail("--interpolate needs a model of 7 or 11 channels, not {}", count);
    return {.frames = 2, .time = true, .grids = count == 11};
  }
  if (count == 1) return {.luma_only = true};
  if (count % 6 == 3) return {.frames = static_cast<int>(count / 3)};
  throw Error(
      fmt::format("the model takes {} channels, which are neither luma nor an odd number of RGB frames",
                  count),
      count == 7 || count == 11 ? "if it interpolates frames, add --interpolate 2"
                                : "the VapourSynth plugin can feed it any planes");
}

frames::HostShapes Conversion::host_shapes() const {
  const Size step = source.subsampling();
  frames::HostShapes shapes;
  for (int frame = 0; frame < channels.frames; ++frame) {
    shapes.emplace_back(first_plane(frame), picture_shape(1, tile));
    shapes.emplace_back(other_planes(frame),
                        picture_shape(2, {tile.width / step.width, tile.height / step.height}));
  }
  if (channels.time) shapes.emplace_back(kTime, picture_shape(1, {1, 1}));
  return shapes;
}

Network Conversion::around(Network model) const {
  const PortInfo input = model.inputs()[0];
  model.set_input_shape(input.name, picture_shape(channels.count(), tile));
  const PortInfo output = model.describe({model.outputs()[0].name})[0];
  model.remove_input(input.name);
  model.unmark_output(output.name);

  Graph g(std::move(model));
  g.supply(input.name, input.dtype, unpack(g, *this));
  pack(g, *this, g.existing(output));
  return g.network();
}

Network Conversion::before(const PortInfo& model_input) const {
  Graph g;
  g.output(model_input.name, model_input.dtype, unpack(g, *this));
  return g.network();
}

Network Conversion::after(const PortInfo& model_output) const {
  Graph g;
  pack(g, *this, g.input(model_output));
  return g.network();
}

}  // namespace kiln::video
