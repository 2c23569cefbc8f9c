#include "frames/runner.h"

#include <algorithm>
#include <cstring>

#include "common/messages.h"
#include "frames/picture_model.h"

namespace kiln::frames {
namespace {

// Calls `visit(channel, plane, sample_bytes)` for each channel of the ports.
template <class Visit>
void for_each_channel(const std::vector<Tensor>& ports, std::span<const Plane> planes, const Visit& visit) {
  std::size_t next = 0;
  for (const Tensor& port : ports) {
    const Size size = {port.shape()[3], port.shape()[2]};
    const auto sample = static_cast<std::int64_t>(bytes_of(port.dtype()));
    for (std::int64_t c = 0; c < port.shape()[1]; ++c) {
      if (next == planes.size()) throw InternalError("a frame has fewer planes than the model has channels");
      std::uint8_t* data = static_cast<std::uint8_t*>(port.data()) + c * size.width * size.height * sample;
      visit(Plane{data, size.width * sample, size}, planes[next++], sample);
    }
  }
}

void pack(const Plane& channel, const Plane& plane, std::int64_t left, std::int64_t top,
          std::int64_t sample) {
  left = std::min(left, plane.size.width - 1);
  const std::int64_t inside = std::min(channel.size.width, plane.size.width - left);
  for (std::int64_t y = 0; y < channel.size.height; ++y) {
    std::uint8_t* row = channel.data + y * channel.stride;
    const std::uint8_t* from = plane.data + std::min(top + y, plane.size.height - 1) * plane.stride;
    std::memcpy(row, from + left * sample, inside * sample);
    for (std::int64_t x = inside; x < channel.size.width; ++x)
      std::memcpy(row + x * sample, row + (inside - 1) * sample, sample);
  }
}

// A span in the pixels of a port that is `extent` long, cut to a plane of `limit`.
Span in_port(const Span& span, std::int64_t tile, std::int64_t scale, std::int64_t extent,
             std::int64_t limit) {
  const auto converted = [&](std::int64_t position) { return position * extent / (tile * scale); };
  return {converted(span.origin * scale), converted(span.begin), std::min(converted(span.end), limit)};
}

void unpack(const Plane& channel, const Plane& plane, const Span& across, const Span& down,
            std::int64_t sample) {
  if (across.end <= across.begin) return;
  for (std::int64_t y = down.begin; y < down.end; ++y) {
    const std::uint8_t* row = channel.data + (y - down.origin) * channel.stride;
    std::memcpy(plane.data + y * plane.stride + across.begin * sample,
                row + (across.begin - across.origin) * sample, (across.end - across.begin) * sample);
  }
}

// A new frame's pages can take longer to fault in than the network takes to run, and need no lane for that.
void touch_pages(const Plane& plane) {
  constexpr std::ptrdiff_t kPage = 4096;
  for (std::ptrdiff_t at = 0; at < plane.stride * (plane.size.height - 1); at += kPage) plane.data[at] = 0;
}

}  // namespace

int lanes_for(const Device& device, int streams) {
  constexpr int kLeastGpuLanes = 6;
  return std::max(2 * streams, device.is_gpu() ? kLeastGpuLanes : 0);
}

Runner::Runner(const std::vector<Chain>& chains, const HostShapes& shapes, const Tiling& tiling, int streams)
    : tile_(tiling.tile) {
  if (streams < 1) tools::fail("the number of streams must be at least 1, not {}", streams);
  arenas_.resize(chains.size() * streams);
  for (std::size_t c = 0; c < chains.size(); ++c) {
    for (int lane = 0; lane < lanes_for(chains[c].front().device(), streams); ++lane)
      free_.push_back(&lanes_.emplace_back(chains[c], shapes, arenas_[c * streams + lane % streams]));
  }

  scale_ = scale_of(outputs().front().shape(), tile_);
  const Size growth = tiling.trim_as_vstrt ? Size{1, 1} : scale_;
  const Size overlap = tiling.overlap;
  columns_ =
      spans(tiling.frame.width, tile_.width, overlap.width, scale_.width, overlap.width * growth.width);
  rows_ =
      spans(tiling.frame.height, tile_.height, overlap.height, scale_.height, overlap.height * growth.height);
}

void Runner::run(std::span<const Plane> source, std::span<const Plane> result) {
  std::ranges::for_each(result, touch_pages);
  const std::shared_ptr<Lane> lane = borrow_lane();
  for (const Span& row : rows_) {
    for (const Span& column : columns_) {
      for_each_channel(lane->inputs(), source, [&](const Plane& channel, const Plane& plane, auto sample) {
        pack(channel, plane, column.origin * channel.size.width / tile_.width,
             row.origin * channel.size.height / tile_.height, sample);
      });
      lane->run();
      for_each_channel(lane->outputs(), result, [&](const Plane& channel, const Plane& plane, auto sample) {
        unpack(channel, plane,
               in_port(column, tile_.width, scale_.width, channel.size.width, plane.size.width),
               in_port(row, tile_.height, scale_.height, channel.size.height, plane.size.height), sample);
      });
    }
  }
}

// First come, first served: frames are wanted in order, so one that is overtaken stalls the rest.
std::shared_ptr<Lane> Runner::borrow_lane() {
  std::unique_lock lock(mutex_);
  const std::uint64_t ticket = next_ticket_++;
  changed_.wait(lock, [&] { return ticket == served_ticket_ && !free_.empty(); });
  Lane* lane = free_.front();
  free_.pop_front();
  ++served_ticket_;
  lock.unlock();
  changed_.notify_all();

  return {lane, [this](Lane* returned) {
            const std::scoped_lock guard(mutex_);
            free_.push_back(returned);
            changed_.notify_all();
          }};
}

}  // namespace kiln::frames
