#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

#include "base/elements.h"
#include "base/error.h"
#include "passes/calibration/ranges.h"

namespace kiln::passes {
namespace {

constexpr float kLevels = 127;
constexpr std::size_t kDigits = 8;
constexpr std::string_view kLayerMark = "kiln ";

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

float parse_float(std::string_view hex) {
  u32 bits = 0;
  const auto [end, problem] = std::from_chars(hex.begin(), hex.end(), bits, 16);
  require(problem == std::errc() && end == hex.end(), "'{:.20}' is not the bits of a float in hexadecimal",
          hex);
  require(std::isfinite(bit_cast<float>(bits)), "{} is not a finite number", hex);
  return bit_cast<float>(bits);
}

float parse_magnitude(std::string_view hex) {
  const float value = parse_float(hex);
  require(value >= 0, "{} is a negative scale", hex);
  return value;
}

/// DATA is a dash, and then each channel's limit and mean.
void parse_layer(std::string_view name, float limit, RangeTable& layers) {
  const std::size_t end = name.find(' ');
  require(end != std::string_view::npos && end % (2 * kDigits) == 1, "its channels are cut short");
  TensorRange range{limit};
  for (std::size_t start = 1; start < end; start += 2 * kDigits) {
    range.limits.push_back(parse_magnitude(name.substr(start, kDigits)));
    range.means.push_back(parse_float(name.substr(start + kDigits, kDigits)));
  }
  if (!range.limits.empty()) range.limit = std::ranges::max(range.limits);
  layers[std::string(name.substr(end + 1))] = std::move(range);
}

void parse_line(std::string_view line, CalibrationCache& cache) {
  const std::size_t colon = line.rfind(':');
  require(colon != std::string_view::npos, "it is not of the form 'NAME: HEX'");
  const std::string_view name = line.substr(0, colon);
  const float limit = parse_magnitude(trimmed(line.substr(colon + 1))) * kLevels;
  require(std::isfinite(limit), "its scale is too large");
  if (name.starts_with(kLayerMark) && name.substr(kLayerMark.size()).starts_with('-')) {
    parse_layer(name.substr(kLayerMark.size()), limit, cache.layers);
  } else {
    cache.tensors[std::string(name)] = limit;
  }
}

/// The first digits of a scale read as a tiny one.
bool is_cut_short(std::string_view line) {
  const std::string_view hex = trimmed(line.substr(line.rfind(':') + 1));
  return hex.size() < kDigits && hex != "0";
}

/// A name cannot span lines.
std::string line_for(std::string name, float limit) {
  std::ranges::replace(name, '\n', ' ');
  return fmt::format("{}: {:08x}\n", name, bit_cast<u32>(limit / kLevels));
}

}  // namespace

CalibrationCache CalibrationCache::parse(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  CalibrationCache cache;
  for (int number = 0; const auto piece : std::views::split(text.substr(0, text.find('\0')), '\n')) {
    const std::string_view line = trimmed({piece.begin(), piece.end()});
    ++number;
    if (line.empty()) continue;
    try {
      if (!cache.heading.empty()) {
        parse_line(line, cache);
        require(piece.end() != text.end() || !is_cut_short(line), "its scale is cut short");
        continue;
      }
      require(line.starts_with("TRT-"), "it is not a heading such as TRT-100000-EntropyCalibration2");
      cache.heading = line;
    } catch (const Error& error) {
      fail("line {} of the calibration cache: {}", number, error.cause());
    }
  }
  require(!cache.tensors.empty() || !cache.layers.empty(), "the calibration cache holds no scales");
  return cache;
}

std::string CalibrationCache::text() const {
  std::string text = heading + "\n";
  for (const auto& [name, limit] : tensors) text += line_for(name, limit);
  for (const auto& [name, range] : layers) {
    std::string data = "-";
    for (std::size_t c = 0; c < range.limits.size(); ++c)
      data += fmt::format("{:08x}{:08x}", bit_cast<u32>(range.limits[c]), bit_cast<u32>(range.means[c]));
    text += line_for(fmt::format("{}{} {}", kLayerMark, data, name), range.limit);
  }
  return text;
}

}  // namespace kiln::passes
