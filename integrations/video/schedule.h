#pragma once

#include <deque>

#include "video/colour.h"
#include "video/journal.h"
#include "video/source.h"

namespace kiln::video {

/// How to make one frame of the result.
struct Task {
  /// The model's frames, or with `is_copy` the one frame that is the result.
  std::vector<Frame> window;
  bool is_copy = false;
  float between = 0;  ///< from the first of two frames to the second
  Time time;
  std::int64_t number = 0;  ///< of the frame in the result
};

/// Turns the source's frames into tasks, holding only those that are still needed.
class Schedule {
 public:
  Schedule(Source& source, const Channels& channels, const Options& options);

  /// None after the last.
  std::optional<Task> next();
  std::int64_t task_count() const { return count_; }
  bool has_ended() const { return ended_; }

 private:
  Task task_at(int phase);
  /// Moves on by one frame of the source. False at its end.
  bool advance();

  Source& source_;
  int factor_;
  double scene_threshold_;
  std::size_t behind_, ahead_;
  /// Around the present frame. At the source's ends its first and last frames repeat.
  std::deque<Frame> window_;
  std::int64_t count_ = 0;
  std::size_t repeats_ = 0;  ///< of the last frame
  bool cut_ = false, ended_ = false;
};

}  // namespace kiln::video
