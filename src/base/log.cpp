#include "base/log.h"

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "kiln/names.h"

namespace kiln {
namespace {

LogLevel level_from_environment() {
  const char* name = std::getenv("KILN_LOG");
  for (const LogLevel level : {LogLevel::Debug, LogLevel::Info, LogLevel::Error, LogLevel::Off}) {
    if (name != nullptr && name_of(level) == name) return level;
  }
  return LogLevel::Warning;
}

std::atomic<LogLevel> threshold = level_from_environment();
std::mutex sink_mutex;
std::function<void(LogLevel, std::string_view)> current_sink;

}  // namespace

void set_log_level(LogLevel level) { threshold = level; }
LogLevel log_level() { return threshold; }

void set_log_sink(std::function<void(LogLevel, std::string_view)> sink) {
  const std::scoped_lock lock(sink_mutex);
  current_sink.swap(sink);
}

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) {
  const std::string message = fmt::vformat(format, args);
  std::unique_lock lock(sink_mutex);
  const auto sink = current_sink;
  lock.unlock();
  if (sink) {
    sink(level, message);
  } else {
    fmt::print(stderr, "{}: {}\n", name_of(level), message);
  }
}

}  // namespace kiln
