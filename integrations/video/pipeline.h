#pragma once

#include <functional>

#include "video/processor.h"
#include "video/schedule.h"

namespace kiln::video {

using NextTask = std::function<std::optional<Task>()>;
using Delivery = std::function<void(const Task&, const Frame& packed)>;

/// Makes the tasks' frames side by side, and delivers them one at a time and in order. Memory holds a few
/// frames, however long the video. After a failure it delivers the frames before that one, and throws.
void run_pipeline(const NextTask& next, Processor& processor, const Delivery& deliver);

}  // namespace kiln::video
