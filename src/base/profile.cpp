#include "kiln/profile.h"

#include <charconv>
#include <ranges>

#include "base/error.h"

namespace kiln {

std::string shape_text(const Extents& shape) {
  std::string text;
  for (const std::int64_t extent : shape) {
    if (!text.empty()) text += 'x';
    text += extent < 0 ? "?" : std::to_string(extent);
  }
  return shape.empty() ? "scalar" : text;
}

Extents parse_shape(std::string_view text) {
  Extents shape;
  if (text == "scalar") return shape;
  bool valid = !text.empty();
  for (const auto word : std::views::split(text, 'x')) {
    const char* last = word.data() + word.size();
    const auto [end, error] = std::from_chars(word.data(), last, shape.emplace_back());
    valid = valid && error == std::errc() && end == last && shape.back() >= 0;
  }
  if (valid) return shape;
  throw Error(fmt::format("'{}' is not a shape", text), "join the sizes with x, as in 1x3x224x224");
}

ExtentRange ExtentRange::parse(std::string_view text) {
  std::vector<Extents> shapes;
  for (const auto word : std::views::split(text, ':')) {
    shapes.push_back(parse_shape({word.data(), word.size()}));
  }
  require(!shapes.empty() && shapes.size() <= 3, "'{}' is none of SHAPE, MIN:MAX and MIN:OPT:MAX", text);
  return {shapes.front(), shapes[shapes.size() / 2], shapes.back()};
}

bool ExtentRange::contains(const Extents& extents) const {
  if (extents.size() != min.size() || extents.size() != max.size()) return false;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] < min[i] || extents[i] > max[i]) return false;
  }
  return true;
}

std::string format_as(const ExtentRange& range) {
  if (range.min == range.max && range.opt == range.max) return shape_text(range.opt);
  return fmt::format("{}:{}:{}", shape_text(range.min), shape_text(range.opt), shape_text(range.max));
}

}  // namespace kiln
