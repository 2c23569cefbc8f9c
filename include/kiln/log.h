#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace kiln {

enum class LogLevel : std::uint8_t { Debug, Info, Warning, Error, Off };

/// Messages below `level` are dropped. The default is the KILN_LOG variable's level, or else Warning.
void set_log_level(LogLevel level);
LogLevel log_level();

/// Sends messages to `sink`, which any thread may call. An empty one restores standard error.
void set_log_sink(std::function<void(LogLevel, std::string_view)> sink);

}  // namespace kiln
