// PNG and JPEG files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::tools {

inline constexpr std::string_view kPngMagic = "\x89PNG";
inline constexpr std::string_view kJpegMagic = "\xff\xd8\xff";

/// Rows from the top. The channels are grey, grey and alpha, RGB or RGBA.
template <class Sample>
struct Picture {
  std::int64_t width = 0, height = 0, channels = 0;
  std::vector<Sample> samples;

  Picture(std::int64_t width, std::int64_t height, std::int64_t channels)
      : width(width), height(height), channels(channels), samples(width * height * channels) {}

  Sample* pixel(std::int64_t x, std::int64_t y) { return &samples[(y * width + x) * channels]; }
  const Sample* pixel(std::int64_t x, std::int64_t y) const { return &samples[(y * width + x) * channels]; }
};

/// The samples are in 0..1, and the picture is turned as its EXIF data asks.
Picture<float> decode_picture(std::string_view bytes);

std::string encode_png(const Picture<std::uint8_t>& picture);
/// Throws Error for a picture with alpha.
std::string encode_jpeg(const Picture<std::uint8_t>& picture);

}  // namespace kiln::tools
