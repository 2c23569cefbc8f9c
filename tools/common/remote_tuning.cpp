#include "common/remote_tuning.h"

#include <array>
#include <charconv>
#include <ranges>

#include "common/child.h"
#include "common/messages.h"
#include "kiln/file.h"
#include "kiln/tuning_request.h"

namespace kiln::tools {
namespace {

// ssh gives its command to the login shell there, so the command never varies. The two paths come as the
// first lines of its input.
constexpr std::string_view kLauncher =
    R"(IFS= read -r program && IFS= read -r folders || exit; )"
    R"(if [ -d "$program" ] && [ -f "$program/kiln" ]; then program=$program/kiln; fi; )"
    R"(if [ -n "$folders" ]; then export LD_LIBRARY_PATH="$folders${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; fi; )"
    R"(exec "$program")";

// Then comes the answer's size, on the same line. Login scripts may print before and after it.
constexpr std::string_view kAnswerMark = "\nkiln answers with ";

std::vector<std::string> ssh_command(const RemoteHost& host) {
  std::vector<std::string> command = {"ssh", "-T"};
  if (!host.user.empty()) command.insert(command.end(), {"-l", host.user});
  if (!host.port.empty()) command.insert(command.end(), {"-p", host.port});
  command.insert(command.end(), {"--", host.name, fmt::format("sh -c '{} {}'", kLauncher, kFarEndCommand)});
  return command;
}

// ssh names the user when it is refused.
std::string without_the_user(std::string messages, const RemoteHost& host) {
  std::erase(messages, '\r');
  messages.erase(messages.find_last_not_of('\n') + 1);
  const std::string named = host.user + "@", hidden = "***@";
  for (std::size_t at = 0; !host.user.empty() && (at = messages.find(named, at)) != std::string::npos;
       at += hidden.size()) {
    messages.replace(at, named.size(), hidden);
  }
  return messages;
}

std::string_view answer_in(std::string_view output) {
  const std::size_t mark = output.find(kAnswerMark);
  if (mark == std::string_view::npos) return {};
  output.remove_prefix(mark + kAnswerMark.size());
  std::size_t size = 0;
  std::from_chars(output.begin(), output.end(), size);
  return output.substr(output.find('\n') + 1, size);
}

}  // namespace

BuilderConfig for_the_near_end(BuilderConfig config) {
  config.device = "cpu";
  config.level = 0;
  config.knobs.clear();
  config.tactics.clear();
  config.timing_cache = nullptr;
  return config;
}

Engine tune_on(const RemoteHost& host, const Engine& engine, const DeviceConfig& config) {
  const Tensor request = tuning_request(engine, config);
  const std::string paths =  // `exec` would take a leading dash for an option
      fmt::format("{}{}\n{}\n", host.program.starts_with('-') ? "./" : "", host.program,
                  host.library_folders);
  const Finished ssh = run_program(ssh_command(host), {paths, as_text(request)});
  const std::string messages = without_the_user(ssh.messages, host);
  const std::string_view answer = answer_in(ssh.output);
  if (!ssh.failure.empty() || answer.empty()) {
    throw Error(fmt::format("tuning on {} failed ({}){}{}", host.name,
                            ssh.failure.empty() ? "it gave no answer" : ssh.failure,
                            messages.empty() ? "" : ":\n", messages),
                messages.find("fix: ") != std::string::npos
                    ? ""
                    : "check that ssh logs in there, and that remote_exec_path names its kiln command");
  }
  for (const auto line : std::views::split(messages, '\n')) {
    std::string_view text(line.begin(), line.end());
    constexpr std::string_view kWarning = "warning: ";
    const bool warns = text.starts_with(kWarning);
    if (warns) text.remove_prefix(kWarning.size());
    tell(warns ? LogLevel::Warning : LogLevel::Info, fmt::format("{}: {}", host.name, text));
  }
  return concerning(host.name, [&] { return with_tuning_answer(engine, answer, config.timing_cache.get()); });
}

void serve_as_the_far_end() {
  std::string request;
  std::array<char, 1 << 16> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), stdin))
    request.append(block.data(), count);
  const Tensor answer = answer_tuning_request(request);
  fmt::print("{}{} bytes\n{}", kAnswerMark, answer.bytes(), as_text(answer));
}

}  // namespace kiln::tools
