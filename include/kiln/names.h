// The names of the enums whose own headers give none.
#pragma once

#include <array>
#include <string_view>

#include "kiln/file.h"
#include "kiln/log.h"
#include "kiln/progress.h"
#include "kiln/quantization.h"

namespace kiln {

constexpr std::string_view name_of(LogLevel level) {
  return std::array{"debug", "info", "warning", "error", "off"}.at(static_cast<std::size_t>(level));
}

constexpr std::string_view name_of(ProgressEvent::Kind kind) {
  return std::array{"start", "step", "finish"}.at(static_cast<std::size_t>(kind));
}

constexpr std::string_view name_of(Quantization quantization) {
  return std::array{"none", "int8", "fp8", "int8-weights", "int4-weights"}.at(
      static_cast<std::size_t>(quantization));
}

constexpr std::string_view name_of(RangeMethod method) {
  return std::array{"minmax", "percentile", "entropy"}.at(static_cast<std::size_t>(method));
}

constexpr std::string_view name_of(Durability durability) {
  return durability == Durability::Power ? "power" : "process";
}

}  // namespace kiln
