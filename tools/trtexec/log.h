// Log lines in the form that scripts written for trtexec read.
#pragma once

#include "common/messages.h"

namespace kiln::trtexec {

/// Debug and Info go to standard output, the others to standard error. Each line of `text` gets a prefix.
void write_line(LogLevel level, std::string_view text);

template <class... Args>
void info(fmt::format_string<const Args&...> format, const Args&... args) {
  write_line(LogLevel::Info, fmt::format(format, args...));
}

template <class... Args>
void warn(fmt::format_string<const Args&...> format, const Args&... args) {
  write_line(LogLevel::Warning, fmt::format(format, args...));
}

}  // namespace kiln::trtexec
