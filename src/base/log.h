#pragma once

#include <fmt/format.h>

#include "kiln/log.h"

namespace kiln {

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args);

template <class... Args>
void log(LogLevel level, fmt::format_string<const Args&...> format, const Args&... args) {
  if (level >= log_level()) write_log(level, format.str, fmt::make_format_args(args...));
}

}  // namespace kiln
