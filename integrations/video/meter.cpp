#include "video/meter.h"

#include <algorithm>

#include "common/messages.h"

namespace kiln::video {

Meter::Meter(std::int64_t done, std::int64_t total)
    : first_(done), done_(done), total_(total), bar_(tools::progress_bar()) {}

Meter::~Meter() {
  if (bar_) bar_({.kind = ProgressEvent::Kind::Finish});
}

void Meter::count_frame() {
  ++done_;
  if (!bar_ || Clock::now() - shown_ < std::chrono::milliseconds(200)) return;
  shown_ = Clock::now();
  std::string text = fmt::format("{:.1f} fps", rate());
  if (total_ >= done_) {
    const auto left = static_cast<std::int64_t>(static_cast<double>(total_ - done_) / rate());
    text += fmt::format(", {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
  }
  bar_({.kind = ProgressEvent::Kind::Step, .phase = text, .done = done_, .total = std::max(total_, done_)});
}

double Meter::rate() const {
  return static_cast<double>(frames()) / std::chrono::duration<double>(Clock::now() - start_).count();
}

}  // namespace kiln::video
