#include "kiln/io_format.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "kiln/profile.h"
#include "kiln/suggest.h"

namespace kiln {
namespace {

struct Traits {
  std::string name;
  int spatial_axes;
  int components;
  bool blocked;
};

// In the order of the enum.
const std::vector<Traits> kTraits = {
    {"linear", 0, 1, false}, {"chw2", 2, 2, true},    {"chw4", 2, 4, true},   {"chw16", 2, 16, true},
    {"chw32", 2, 32, true},  {"cdhw32", 3, 32, true}, {"hwc", 2, 1, false},   {"hwc8", 2, 8, false},
    {"hwc16", 2, 16, false}, {"dhwc", 3, 1, false},   {"dhwc8", 3, 8, false},
};

const Traits& traits_of(IoFormat format) { return kTraits.at(static_cast<std::size_t>(format)); }

}  // namespace

std::string_view name_of(IoFormat format) { return traits_of(format).name; }

IoFormat parse_io_format(std::string_view name) {
  const auto found = std::ranges::find(kTraits, name, &Traits::name);
  if (found == kTraits.end())
    throw Error(fmt::format("'{}' is not a format", name), suggest(name, names_of(kTraits)));
  return static_cast<IoFormat>(found - kTraits.begin());
}

int PortFormat::spatial_axes() const { return traits_of(format).spatial_axes; }
int PortFormat::components() const { return traits_of(format).components; }
bool PortFormat::is_blocked() const { return traits_of(format).blocked; }

int PortFormat::vectorized_axis(int model_rank) const {
  return components() > 1 ? model_rank - spatial_axes() - 1 : -1;
}

std::string PortFormat::description() const {
  if (format == IoFormat::Linear) return "Row major linear";
  if (is_blocked())
    return fmt::format("Row major, in blocks of {} channels ({})", components(), name_of(format));
  if (components() == 1) return fmt::format("Channels last ({})", name_of(format));
  return fmt::format("Channels last, padded to a multiple of {} ({})", components(), name_of(format));
}

Extents PortFormat::stored_shape(Extents shape) const {
  if (format == IoFormat::Linear) return shape;
  const std::int64_t axis = std::ssize(shape) - spatial_axes() - 1;
  require(axis >= 0 && shape[axis] == channels, "shape {} does not have {} channels before its last {} axes",
          shape_text(shape), channels, spatial_axes());
  const std::int64_t blocks = (channels + components() - 1) / components();
  if (is_blocked()) {
    shape[axis] = blocks;
    shape.push_back(components());
  } else {
    shape.erase(shape.begin() + axis);
    shape.push_back(blocks * components());
  }
  return shape;
}

Extents PortFormat::model_shape(Extents shape) const {
  if (format == IoFormat::Linear) return shape;
  const std::int64_t axis = std::ssize(shape) - spatial_axes() - (is_blocked() ? 2 : 1);
  require(axis >= 0, "shape {} has too few axes for {}", shape_text(shape), name_of(format));
  shape.pop_back();
  if (!is_blocked()) shape.insert(shape.begin() + axis, 0);
  shape[axis] = channels;
  return shape;
}

Extents PortFormat::strides(const Extents& stored_shape) const {
  require(std::ranges::all_of(stored_shape, [](std::int64_t size) { return size >= 0; }),
          "shape {} is not known yet", shape_text(stored_shape));
  Extents result(stored_shape.size());
  for (std::int64_t axis = std::ssize(result) - 1, inner = 1; axis >= 0; inner *= stored_shape[axis--])
    result[axis] = inner / components();
  if (format == IoFormat::Linear) return result;
  result.pop_back();
  if (!is_blocked()) result.insert(result.end() - spatial_axes(), 1);
  return result;
}

}  // namespace kiln
