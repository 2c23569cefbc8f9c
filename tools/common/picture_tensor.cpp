#include "common/picture_tensor.h"

#include <algorithm>
#include <cmath>

#include "common/messages.h"
#include "kiln/profile.h"

namespace kiln::tools {
namespace {

using std::int64_t;

constexpr float kLetterboxGrey = 114.0F / 255;  // what YOLO detectors are trained with
constexpr float kLuma[] = {0.299F, 0.587F, 0.114F};
// Where so many of a result's values are further outside the range than this share of it, the range is wrong.
constexpr int64_t kSuspectPercent = 10;
constexpr double kUsualOvershoot = 0.25;

/// Which axes of a shape are a picture's. Sizes may be unknown.
struct Layout {
  int height_axis = 0;
  int64_t channels = 1;
  bool channels_last = false;

  int width_axis() const { return height_axis + 1; }
};

std::optional<Layout> layout_of(const Extents& shape) {
  const int rank = static_cast<int>(shape.size());
  if (rank < 2) return std::nullopt;
  if (rank == 2) return Layout{};
  if (std::any_of(shape.begin(), shape.end() - 3, [](int64_t size) { return size > 1; })) return std::nullopt;
  const auto could_be_channels = [](int64_t size) { return size == 1 || size == 3 || size == 4; };
  const int64_t first = shape[rank - 3], last = shape[rank - 1];
  if (could_be_channels(first)) return Layout{rank - 2, first, false};
  if (could_be_channels(last)) return Layout{rank - 3, last, true};
  if (first == kUnknownExtent) return Layout{rank - 2, rank == 3 ? 1 : 3, false};
  return std::nullopt;
}

std::pair<double, double> range_for(DType dtype, const PictureOptions& options) {
  return options.range.value_or(std::pair(0.0, is_integer(dtype) ? 255.0 : 1.0));
}

int64_t position(const Layout& layout, int64_t pixels, int64_t pixel, int64_t channel) {
  return layout.channels_last ? pixel * layout.channels + channel : channel * pixels + pixel;
}

int64_t in_order(int64_t channel, const Layout& layout, bool bgr) {
  return bgr && layout.channels >= 3 && channel < 3 ? 2 - channel : channel;
}

// Resamples the rows with a triangle filter, widened when shrinking, and transposes the result.
Picture<float> resample_and_transpose(const Picture<float>& picture, int64_t width) {
  Picture<float> result(picture.height, width, picture.channels);
  const double scale = static_cast<double>(picture.width) / static_cast<double>(width);
  const double reach = std::max(scale, 1.0);
  for (int64_t x = 0; x < width; ++x) {
    const double centre = (static_cast<double>(x) + 0.5) * scale - 0.5;
    const auto first = std::max<int64_t>(std::ceil(centre - reach), 0);
    const auto last = std::min<int64_t>(std::floor(centre + reach), picture.width - 1);
    const auto weight = [&](int64_t tap) { return 1 - std::abs(static_cast<double>(tap) - centre) / reach; };
    double total = 0;
    for (int64_t tap = first; tap <= last; ++tap) total += weight(tap);
    for (int64_t tap = first; tap <= last; ++tap) {
      const auto share = static_cast<float>(weight(tap) / total);
      for (int64_t y = 0; y < picture.height; ++y) {
        for (int64_t c = 0; c < picture.channels; ++c)
          result.pixel(y, x)[c] += share * picture.pixel(tap, y)[c];
      }
    }
  }
  return result;
}

Picture<float> stretch(const Picture<float>& picture, int64_t width, int64_t height) {
  return resample_and_transpose(resample_and_transpose(picture, width), height);
}

Picture<float> letterbox(const Picture<float>& picture, int64_t width, int64_t height) {
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  const double scale = std::min(ratio(width, picture.width), ratio(height, picture.height));
  const auto scaled = [&](int64_t size) { return std::max<int64_t>(std::lround(size * scale), 1); };
  const Picture<float> inner = stretch(picture, scaled(picture.width), scaled(picture.height));
  Picture<float> result(width, height, picture.channels);
  std::ranges::fill(result.samples, kLetterboxGrey);
  for (int64_t y = 0; y < inner.height; ++y) {
    std::copy_n(inner.pixel(0, y), inner.width * inner.channels,
                result.pixel((width - inner.width) / 2, (height - inner.height) / 2 + y));
  }
  return result;
}

Picture<float> fit(const Picture<float>& picture, int64_t width, int64_t height, PictureOptions::Fit how) {
  if (width == kUnknownExtent) width = picture.width;
  if (height == kUnknownExtent) height = picture.height;
  if (width == picture.width && height == picture.height) return picture;
  if (width == 0 || height == 0) fail("a picture cannot be resized to nothing");
  if (how == PictureOptions::Fit::Stretch) return stretch(picture, width, height);
  if (how == PictureOptions::Fit::Letterbox) return letterbox(picture, width, height);
  throw Error(fmt::format("the picture is {} wide and {} high, but the model takes {} by {}", picture.width,
                          picture.height, width, height),
              "add --resize stretch or --resize letterbox");
}

// One of a pixel's values, in a picture of `wanted` channels.
float sample_of(const float* pixel, int64_t channels, int64_t channel, int64_t wanted) {
  if (channel == 3) return channels % 2 == 0 ? pixel[channels - 1] : 1;
  if (channels < 3) return pixel[0];
  return wanted == 1 ? kLuma[0] * pixel[0] + kLuma[1] * pixel[1] + kLuma[2] * pixel[2] : pixel[channel];
}

double for_channel(const std::vector<double>& values, int64_t channel, int64_t channels, double otherwise) {
  if (values.size() <= 1) return values.empty() ? otherwise : values[0];
  if (values.size() != channels)
    fail("{} means or deviations are given for {} channels", values.size(), channels);
  return values[channel];
}

std::string meaning(const Layout& layout, DType dtype, const PictureOptions& options) {
  const auto [black, white] = range_for(dtype, options);
  std::string text = layout.channels == 1 ? "grey" : (options.bgr ? "BGR" : "RGB");
  text += fmt::format("{} in {:g}..{:g}", layout.channels == 4 ? "A" : "", black, white);
  if (!options.mean.empty()) text += fmt::format(", less {}", fmt::join(options.mean, ","));
  if (!options.deviation.empty()) text += fmt::format(", divided by {}", fmt::join(options.deviation, ","));
  return text;
}

}  // namespace

Tensor picture_to_tensor(const Picture<float>& original, const PortInfo& input,
                         const PictureOptions& options) {
  const std::optional<Layout> layout = layout_of(input.shape);
  if (!layout) {
    throw Error(fmt::format("input '{}' is {}, which is not one picture", input.name, type_text(input)),
                "give it an array, as a .npy file");
  }
  const Picture<float> picture =
      fit(original, input.shape[layout->width_axis()], input.shape[layout->height_axis], options.fit);
  Extents shape(input.shape.size(), 1);
  shape[layout->height_axis] = picture.height;
  shape[layout->width_axis()] = picture.width;
  if (shape.size() > 2) shape[shape.size() - (layout->channels_last ? 1 : 3)] = layout->channels;

  const Tensor tensor(DType::F32, shape);
  const auto [black, white] = range_for(input.dtype, options);
  const int64_t pixels = picture.width * picture.height;
  for (int64_t c = 0; c < layout->channels; ++c) {
    const double mean = for_channel(options.mean, c, layout->channels, 0);
    const double deviation = for_channel(options.deviation, c, layout->channels, 1);
    if (deviation == 0) fail("a deviation of 0 cannot be divided by");
    const int64_t source = in_order(c, *layout, options.bgr);
    for (int64_t p = 0; p < pixels; ++p) {
      const float sample =
          sample_of(&picture.samples[p * picture.channels], picture.channels, source, layout->channels);
      const double value = (black + sample * (white - black) - mean) / deviation;
      tensor.elements<float>()[position(*layout, pixels, p, c)] =
          static_cast<float>(is_float(input.dtype) ? value : std::round(value));
    }
  }
  const bool drops_alpha = picture.channels % 2 == 0 && layout->channels != 4;
  tell(options.quiet ? LogLevel::Debug : LogLevel::Info,
       fmt::format("the picture enters '{}' as {}{}", input.name, meaning(*layout, input.dtype, options),
                   drops_alpha ? ", without its alpha channel" : ""));
  // The engine narrows the type, and refuses values that do not fit.
  return is_float(input.dtype) ? tensor : tensor.converted(DType::I64);
}

Picture<std::uint8_t> tensor_to_picture(const Tensor& tensor, const PictureOptions& options) {
  const std::optional<Layout> layout = layout_of(tensor.shape());
  if (!layout || tensor.size() == 0) {
    throw Error(fmt::format("{} is not one picture", type_text(tensor)), "write it to a .npy file");
  }
  Picture<std::uint8_t> picture(tensor.shape()[layout->width_axis()], tensor.shape()[layout->height_axis],
                                layout->channels);
  const Tensor wide = tensor.converted(DType::F32);
  const auto [black, white] = range_for(tensor.dtype(), options);
  const int64_t pixels = picture.width * picture.height;
  int64_t far_outside = 0;
  for (int64_t c = 0; c < picture.channels; ++c) {
    const int64_t source = in_order(c, *layout, options.bgr);
    for (int64_t p = 0; p < pixels; ++p) {
      const double value = wide.elements<float>()[position(*layout, pixels, p, source)];
      if (std::isnan(value))
        throw Error("the result holds NaN, which is no colour", "write it to a .npy file");
      const double level = (value - black) / (white - black), kept = std::clamp(level, 0.0, 1.0);
      far_outside += std::abs(level - kept) > kUsualOvershoot ? 1 : 0;
      picture.samples[p * picture.channels + c] = static_cast<std::uint8_t>(std::lround(kept * 255));
    }
  }
  if (const int64_t percent = 100 * far_outside / tensor.size(); percent >= kSuspectPercent) {
    tell(LogLevel::Warning,
         fmt::format("{}% of the picture's values lie far outside {:g}..{:g} and are clamped; "
                     "--range gives the model's own",
                     percent, black, white));
  }
  return picture;
}

}  // namespace kiln::tools
