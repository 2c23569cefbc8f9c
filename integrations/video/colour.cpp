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

struct Matrix {
  double red, green, blue;  // their shares in luma

  explicit Matrix(AVColorSpace space) {
    const AVLumaCoefficients* shares = av_csp_luma_coeffs_from_avcsp(space);
    if (shares == nullptr || space == AVCOL_SPC_YCGCO || space == AVCOL_SPC_BT2020_CL)
      tools::fail("the colour matrix {} is not supported", av_color_space_name(space));
    red = av_q2d(shares->cr);
    blue = av_q2d(shares->cb);
    green = 1 - red - blue;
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
    chroma = g.filter(chroma, axis, unblurring_taps(), 3, 1);
  }
  return chroma;
}

// A frame's first plane and its other two, as values rather than codes.
struct Planes {
  Value first, others;
};

Value read_codes(Graph& g, const Format& format, const frames::HostShapes::value_type& port, bool chroma) {
  const Codes codes = codes_of(format, chroma);
  return g.affine(g.input(port.first, format.sample_type(), port.second), 1 / codes.span,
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
  const Matrix m(format.matrix);
  const Value chroma = upsample(g, planes.others, format);
  const Value more_blue = g.affine(g.channel(chroma, 0), 2 * (1 - m.blue), 0);
  const Value more_red = g.affine(g.channel(chroma, 1), 2 * (1 - m.red), 0);
  const Value more_green =
      g.add(g.affine(more_red, -m.red / m.green, 0), g.affine(more_blue, -m.blue / m.green, 0));
  std::vector<Value> rgb;
  for (const Value& more : {more_red, more_green, more_blue})
    rgb.push_back(g.clamp(g.add(planes.first, more), 0, 1));
  return g.concat(rgb);
}

Planes from_rgb(Graph& g, const Value& rgb, const Format& format) {
  const auto channel = [&](int index) { return g.clamp(g.channel(rgb, index), 0, 1); };
  const Value red = channel(0), green = channel(1), blue = channel(2);
  if (format.is_rgb()) return {green, g.concat({blue, red})};
  const Matrix m(format.matrix);
  const Value luma =
      g.add(g.add(g.affine(red, m.red, 0), g.affine(green, m.green, 0)), g.affine(blue, m.blue, 0));
  const auto difference = [&](const Value& x, double share) {
    return g.affine(g.add(x, g.affine(luma, -1, 0)), 0.5 / (1 - share), 0);
  };
  return {luma, downsample(g, g.concat({difference(blue, m.blue), difference(red, m.red)}), format)};
}

// For models of luma: the source's chroma, enlarged and at the same siting.
Value enlarged_chroma(Graph& g, const Format& format, const Channels& channels, Size tile, Size scale) {
  Value chroma = read_codes(g, format, host_shapes(format, channels, tile)[1], true);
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

frames::HostShapes host_shapes(const Format& source, const Channels& channels, Size tile) {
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

Network unpacking(const Format& source, const Channels& channels, Size tile, const PortInfo& model_input) {
  Graph g;
  const frames::HostShapes ports = host_shapes(source, channels, tile);
  std::vector<Value> parts;
  for (int frame = 0; frame < channels.frames; ++frame) {
    const Value first = read_codes(g, source, ports[2 * frame], false);
    parts.push_back(channels.luma_only
                        ? g.clamp(first, 0, 1)
                        : to_rgb(g, {first, read_codes(g, source, ports[2 * frame + 1], true)}, source));
  }
  if (channels.time)
    parts.push_back(g.expand(g.input(kTime, DType::F32, ports.back().second), picture_shape(1, tile)));
  if (channels.grids) append_grids(g, parts, tile);
  g.output(model_input.name, model_input.dtype, g.concat(parts));
  return g.network();
}

Network packing(const Format& result, const Channels& channels, Size tile, const PortInfo& model_output) {
  Graph g;
  const Value picture = g.input(model_output.name, model_output.dtype, model_output.shape);
  const Size scale = frames::scale_of(model_output.shape, tile);
  const Planes planes = channels.luma_only
                            ? Planes{picture, enlarged_chroma(g, result, channels, tile, scale)}
                            : from_rgb(g, picture, result);
  write_codes(g, result, planes.first, false);
  write_codes(g, result, planes.others, true);
  return g.network();
}

}  // namespace kiln::video
