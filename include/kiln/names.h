// The names of the enums whose own headers give none.
#pragma once

#include <array>
#include <string_view>

#include "kiln/log.h"
#include "kiln/progress.h"

namespace kiln {

constexpr std::string_view name_of(LogLevel level) {
  return std::array{"debug", "info", "warning", "error", "off"}.at(static_cast<std::size_t>(level));
}

constexpr std::string_view name_of(ProgressEvent::Kind kind) {
  return std::array{"start", "step", "finish"}.at(static_cast<std::size_t>(kind));
}

}  // namespace kiln
