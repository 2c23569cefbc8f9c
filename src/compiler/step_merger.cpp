#include "compiler/step_merger.h"

#include <algorithm>

namespace kiln {

int share_buffer(Step& to, const Step& from, int local) {
  const RegionBuffer& buffer = from.region.buffers[local];
  const auto position = std::ranges::find(to.buffers, from.buffers[local]) - to.buffers.begin();
  if (position == to.buffers.size()) {
    to.buffers.push_back(from.buffers[local]);
    to.region.buffers.push_back(buffer);
  }
  to.region.buffers[position].read |= buffer.read;
  to.region.buffers[position].written |= buffer.written;
  return static_cast<int>(position);
}

}  // namespace kiln
