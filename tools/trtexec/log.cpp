#include "log.h"

#include <array>
#include <ctime>
#include <ranges>

namespace kiln::trtexec {

void write_line(LogLevel level, std::string_view text) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  std::FILE* stream = level <= LogLevel::Info ? stdout : stderr;
  for (const auto line : std::views::split(text, '\n')) {
    fmt::print(stream, "[{}] [{}] {}\n", stamp.data(), "VIWE"[static_cast<int>(level)],
               std::string_view(line.data(), line.size()));
  }
  std::fflush(stream);
}

}  // namespace kiln::trtexec
