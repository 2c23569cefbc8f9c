#include "base/log.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

namespace kiln {
namespace {

constexpr std::array<std::string_view, 5> kLevelNames = {"debug", "info", "warning", "error", "off"};

LogLevel level_from_environment() {
  const char* name = std::getenv("KILN_LOG");
  const auto* found = std::ranges::find(kLevelNames, name ? name : "");
  return found == kLevelNames.end() ? LogLevel::Warning : static_cast<LogLevel>(found - kLevelNames.begin());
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
    fmt::print(stderr, "{}: {}\n", kLevelNames.at(static_cast<int>(level)), message);
  }
}

}  // namespace kiln
