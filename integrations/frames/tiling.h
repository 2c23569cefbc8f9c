#pragma once

#include <cstdint>
#include <vector>

namespace kiln::frames {

struct Size {
  std::int64_t width = 0, height = 0;
  bool operator==(const Size&) const = default;
};

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Where a tile lies along one axis.
struct Span {
  std::int64_t origin = 0;  ///< in input pixels
  /// The part of the output that it supplies, in output pixels.
  std::int64_t begin = 0, end = 0;
};

/// Tiles step by `tile - 2 * overlap`, and the last slides back to end with the frame. Each supplies the
/// output from `trim` output pixels inside it to where the next takes over. One longer than the frame is
/// alone.
std::vector<Span> spans(std::int64_t length, std::int64_t tile, std::int64_t overlap, std::int64_t scale,
                        std::int64_t trim);

}  // namespace kiln::frames
