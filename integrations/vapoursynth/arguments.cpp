#include "vapoursynth/arguments.h"

#include <algorithm>

#include "common/messages.h"

namespace kiln::vapoursynth {

int Arguments::count(const char* name) const { return std::max(api->mapNumElements(map, name), 0); }

int Arguments::integer(const char* name, int otherwise) const {
  return count(name) == 0 ? otherwise : api->mapGetIntSaturated(map, name, 0, nullptr);
}

std::string Arguments::text(const char* name, int index) const {
  return index < count(name) ? api->mapGetData(map, name, index, nullptr) : "";
}

std::optional<frames::Size> Arguments::size(const char* name) const {
  if (count(name) == 0) return std::nullopt;
  if (count(name) > 2) tools::fail("{} takes a width and a height, or one value for both", name);
  return frames::Size{integer(name, 0), api->mapGetIntSaturated(map, name, count(name) - 1, nullptr)};
}

Device Arguments::device() const {
  if (count("device") > 0) return Device(text("device"));
  const int number = integer("device_id", 0);
  try {
    return Device(fmt::format("cuda:{}", number));
  } catch (const NoDevice&) {
    if (number != 0) throw;
    return Device("cpu");
  }
}

}  // namespace kiln::vapoursynth
