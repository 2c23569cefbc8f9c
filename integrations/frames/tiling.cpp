#include "frames/tiling.h"

#include <algorithm>

#include "common/messages.h"

namespace kiln::frames {

std::vector<Span> spans(std::int64_t length, std::int64_t tile, std::int64_t overlap, std::int64_t scale,
                        std::int64_t trim) {
  const std::int64_t step = tile - 2 * overlap;
  if (overlap < 0) tools::fail("the overlap must not be negative");
  if (tile < length && step <= 0)
    tools::fail("an overlap of {} leaves nothing of a tile of {}", overlap, tile);

  std::vector<Span> result = {{.end = scale * length}};
  while (result.back().origin + tile < length) {
    const std::int64_t origin = std::min(result.back().origin + step, length - tile);
    const std::int64_t seam = scale * origin + trim;
    result.back().end = seam;
    result.push_back({origin, seam, scale * length});
  }
  return result;
}

}  // namespace kiln::frames
