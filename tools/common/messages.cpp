#include "common/messages.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <mutex>

#include "kiln/profile.h"

namespace kiln::tools {
namespace {

constexpr std::int64_t kBarWidth = 30;
constexpr std::string_view kClearLine = "\r\x1b[K";

std::mutex terminal_mutex;
std::string bar_shown;
void (*other_printer)(LogLevel, std::string_view) = nullptr;

std::string bar_text(const ProgressEvent& event) {
  const std::int64_t filled =
      std::min(kBarWidth * event.done / std::max<std::int64_t>(event.total, 1), kBarWidth);
  return fmt::format("{:<24.24} [{:<{}}] {}/{}", event.phase, std::string(filled, '#'), kBarWidth, event.done,
                     event.total);
}

}  // namespace

void tell(LogLevel level, std::string_view message) {
  constexpr std::array kPrefixes = {"debug: ", "", "warning: ", "error: "};
  if (level < log_level()) return;
  const std::scoped_lock lock(terminal_mutex);
  if (other_printer != nullptr) return other_printer(level, message);
  fmt::print(stderr, "{}{}{}\n{}", bar_shown.empty() ? "" : kClearLine, kPrefixes.at(static_cast<int>(level)),
             message, bar_shown);
}

void redirect_messages(void (*printer)(LogLevel, std::string_view)) { other_printer = printer; }

ProgressMonitor progress_bar() {
  if (isatty(STDERR_FILENO) == 0 || log_level() > LogLevel::Info) return {};
  return [](const ProgressEvent& event) {
    const std::scoped_lock lock(terminal_mutex);
    bar_shown = event.kind == ProgressEvent::Kind::Finish ? "" : bar_text(event);
    fmt::print(stderr, "{}{}", kClearLine, bar_shown);
    return true;
  };
}

std::string shell_word(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=:,./@").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string size_text(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  if (bytes < 1024 * 1024) return fmt::format("{:.1f} KiB", bytes / 1024);
  return fmt::format("{:.1f} MiB", bytes / (1024 * 1024));
}

std::string type_text(const Tensor& tensor) {
  return fmt::format("{} {}", name_of(tensor.dtype()), shape_text(tensor.shape()));
}

std::string type_text(const PortInfo& port) {
  std::vector<std::string> sizes = port.size_names;
  std::ranges::replace(sizes, std::string(), std::string("?"));
  return fmt::format("{}{}{} [{}]", port.optional ? "optional " : "", port.sequence ? "sequence of " : "",
                     name_of(port.dtype), fmt::join(sizes, ", "));
}

}  // namespace kiln::tools
