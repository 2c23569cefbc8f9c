// The tiled frame runner, behind both the VapourSynth plugin and `kiln video`.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>

#include "frames/lane.h"
#include "frames/tiling.h"

namespace kiln::frames {

/// One channel of a frame, in the caller's memory.
struct Plane {
  std::uint8_t* data = nullptr;
  std::ptrdiff_t stride = 0;  ///< in bytes
  Size size;
};

struct Tiling {
  /// The area to cover, which may exceed the planes. Where a tile does, their last row and column repeat.
  Size frame;
  Size tile;  ///< overlap included
  Size overlap;
  /// vstrt discards `overlap` pixels of a tile's output, rather than all that the overlap grew to.
  bool trim_as_vstrt = false;
};

/// The frames in flight on a device that runs the network on `streams` of them at once. The others
/// are being packed, copied or unpacked.
int lanes_for(const Device& device, int streams);

/// Every port is [1, channels, height, width]. The first input has the tile's size, and the first output a
/// whole multiple of it. Other ports cover the same area at resolutions of their own, as chroma does.
class Runner {
 public:
  /// Each chain is for one device, and gets `streams` arenas.
  Runner(const std::vector<Chain>& chains, const HostShapes& shapes, const Tiling& tiling, int streams);

  Size scale() const { return scale_; }
  int lane_count() const { return static_cast<int>(lanes_.size()); }
  /// For the outputs' types and shapes.
  const std::vector<Tensor>& outputs() const { return lanes_.front().outputs(); }

  /// The planes are the ports' channels, port by port. Any thread may call it; it waits for a free lane. Any
  /// padding between the rows of a result may be overwritten.
  void run(std::span<const Plane> source, std::span<const Plane> result);

 private:
  std::shared_ptr<Lane> borrow_lane();

  Size tile_, scale_;
  std::vector<Span> columns_, rows_;
  std::deque<Arena> arenas_;
  std::deque<Lane> lanes_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Lane*> free_;
  std::uint64_t next_ticket_ = 0, served_ticket_ = 0;
};

}  // namespace kiln::frames
