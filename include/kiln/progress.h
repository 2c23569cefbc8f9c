#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "kiln/error.h"

namespace kiln {

struct ProgressEvent {
  enum class Kind : std::uint8_t { Start, Step, Finish };
  Kind kind;
  std::string_view phase;
  std::string_view parent;  ///< empty for the outermost phase
  std::int64_t done = 0;
  std::int64_t total = 0;
};

/// Any thread may call it, one at a time; long steps repeat the last count. Returning false cancels the work.
using ProgressMonitor = std::function<bool(const ProgressEvent&)>;

class Cancelled : public Error {
 public:
  Cancelled() : Error("the build was cancelled") {}
};

}  // namespace kiln
