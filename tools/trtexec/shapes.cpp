#include "shapes.h"

#include <algorithm>

#include "log.h"

namespace kiln::trtexec {
namespace {

std::optional<ExtentRange> given_range(const ProfileShapes& shapes, const Pairs& run,
                                       const std::string& input) {
  const auto min = shapes.min.find(input), opt = shapes.opt.find(input), max = shapes.max.find(input);
  if (!min && !opt && !max) {
    const auto shape = run.find(input);
    if (!shape) return std::nullopt;
    return ExtentRange{parse_dims(*shape), parse_dims(*shape), parse_dims(*shape)};
  }
  const std::string middle = opt ? *opt : max ? *max : *min;
  const ExtentRange range{parse_dims(min.value_or(middle)), parse_dims(middle),
                          parse_dims(max.value_or(middle))};
  if (!min || !opt || !max) warn("Some of the shapes for '{}' are missing; using {}", input, range);
  return range;
}

}  // namespace

bool are_values(const PortInfo& input, const Extents& numbers) {
  if (input.dtype != DType::I32 && input.dtype != DType::I64) return false;
  if (input.shape.empty()) return numbers.size() == 1;
  return input.shape == Extents{std::ssize(numbers)} && input.shape != numbers;
}

std::vector<Profile> build_profiles(const Settings& settings, const std::vector<PortInfo>& inputs) {
  std::vector<Profile> profiles;
  for (const ProfileShapes& shapes :
       settings.profiles.empty() ? std::vector<ProfileShapes>(1) : settings.profiles) {
    for (const Pairs& corner : {shapes.min, shapes.opt, shapes.max, settings.shapes}) {
      corner.require_matches(names_of(inputs), "input");
    }
    Profile& profile = profiles.emplace_back();
    for (const PortInfo& input : inputs) {
      if (const auto range = given_range(shapes, settings.shapes, input.name)) {
        const bool values = are_values(input, range->min) || are_values(input, range->max);
        (values ? profile.values : profile.shapes)[input.name] = *range;
      } else if (std::ranges::count(input.shape, kUnknownExtent) > 0) {
        Extents ones = input.shape;
        std::ranges::replace(ones, kUnknownExtent, 1);
        warn("Input '{}' is dynamic, but no shapes are given; using {}", input.name, shape_text(ones));
        profile.shapes[input.name] = {ones, ones, ones};
      }
    }
  }
  return profiles;
}

}  // namespace kiln::trtexec
