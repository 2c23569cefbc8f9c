#pragma once

#include "common/model.h"
#include "video/colour.h"

namespace kiln::video {

/// The model between its colour conversions, ready on every device for one video's frames.
class Processor {
 public:
  /// The model decides the result's size.
  Processor(const Options& options, const Format& source, const Format& result);

  const Channels& channels() const { return channels_; }
  const Format& result_format() const { return result_; }
  int lane_count() const { return runner_->lane_count(); }

  /// Makes `result` from as many frames as the model takes. Any thread may call it.
  void run(const std::vector<Frame>& window, float time, const AVFrame& result);

 private:
  Format source_, result_;
  Channels channels_;
  std::optional<frames::Runner> runner_;
};

}  // namespace kiln::video
