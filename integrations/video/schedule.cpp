#include "video/schedule.h"

namespace kiln::video {
namespace {

// The mean difference of two frames' first planes on a coarse grid, in 0..1.
double difference(const Format& format, const AVFrame& a, const AVFrame& b) {
  constexpr int kGrid = 4;
  const bool deep = format.depth() > 8;
  const auto sample = [deep](const AVFrame& frame, std::int64_t x, std::int64_t y) -> int {
    const std::uint8_t* row = frame.data[0] + y * frame.linesize[0];
    return deep ? reinterpret_cast<const std::uint16_t*>(row)[x] : row[x];
  };
  std::int64_t sum = 0, count = 0;
  for (std::int64_t y = 0; y < format.size.height; y += kGrid) {
    for (std::int64_t x = 0; x < format.size.width; x += kGrid, ++count)
      sum += std::abs(sample(a, x, y) - sample(b, x, y));
  }
  return static_cast<double>(sum) / static_cast<double>(count << format.depth());
}

}  // namespace

Schedule::Schedule(Source& source, const Channels& channels, const Options& options)
    : source_(source),
      factor_(options.interpolation),
      scene_threshold_(options.scene_threshold),
      behind_((channels.frames - 1) / 2),
      ahead_(channels.frames / 2) {}

bool Schedule::advance() {
  if (repeats_ > ahead_) return false;
  if (window_.empty()) window_.assign(behind_ + 2, source_.read());
  while (window_.size() < behind_ + 2 + ahead_) {
    const Frame frame = repeats_ == 0 ? source_.read() : nullptr;
    if (!frame && ++repeats_ > ahead_) return false;
    window_.push_back(frame ? frame : window_.back());
  }
  window_.pop_front();
  return true;
}

std::optional<Task> Schedule::next() {
  const auto phase = static_cast<int>(count_ % factor_);
  ended_ = phase == 0 && !advance();
  if (ended_) return std::nullopt;
  Task task = task_at(phase);
  task.number = count_++;
  return task;
}

Task Schedule::task_at(int phase) {
  const Frame& present = window_[behind_];
  if (factor_ == 1)
    return Task{.window = {window_.begin(), window_.end()}, .time = {present->pts, present->duration}};

  // The result's time base is finer than the source's by the factor.
  const Frame& following = window_.back();
  const std::int64_t gap = following == present ? present->duration : following->pts - present->pts;
  const Time time = {present->pts * factor_ + phase * gap, gap};
  if (phase == 0)
    cut_ = following == present || difference(source_.format(), *present, *following) > scene_threshold_;
  if (phase == 0 || cut_) return Task{.window = {present}, .is_copy = true, .time = time};
  return Task{.window = {present, following},
              .between = static_cast<float>(phase) / static_cast<float>(factor_),
              .time = time};
}

}  // namespace kiln::video
