// What the tools tell the user besides their results. All of it goes to standard error.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>

#include "kiln/error.h"
#include "kiln/info.h"
#include "kiln/log.h"
#include "kiln/progress.h"

namespace kiln::tools {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw Error(fmt::format(format, args...));
}

/// Calls `work`, and starts the message of any Error from it with `subject`.
template <class Work>
auto concerning(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", subject, error.cause()), error.remedy());
  }
}

/// Prints a line above the progress bar, unless the log level hides it.
void tell(LogLevel level, std::string_view message);

/// Has `tell` call `printer` instead, for a program whose lines have a form of their own.
void redirect_messages(void (*printer)(LogLevel, std::string_view));

/// Draws a bar if standard error is a terminal, and is empty otherwise.
ProgressMonitor progress_bar();

/// One word for a POSIX shell, in quotes if it needs them.
std::string shell_word(std::string_view text);

/// As in "12.5 MiB".
std::string size_text(double bytes);
/// As in "f32 1x3x224x224".
std::string type_text(const Tensor& tensor);
/// As in "f32 [batch, 3, 224, 224]".
std::string type_text(const PortInfo& port);

}  // namespace kiln::tools
