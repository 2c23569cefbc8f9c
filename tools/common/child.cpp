#include "common/child.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "common/messages.h"
#include "common/timing.h"

namespace kiln::tools {
namespace {

constexpr int kNotStarted = 127;
constexpr std::chrono::milliseconds kPollInterval{5};

pid_t start(std::vector<std::string>& arguments) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<char*> argv = {program.data()};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  std::fflush(nullptr);
  const pid_t parent = getpid(), child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == parent) execv(argv[0], argv.data());
  _exit(kNotStarted);
}

}  // namespace

std::string run_child(std::vector<std::string> arguments, double deadline_seconds) {
  const Stopwatch stopwatch;
  const pid_t child = start(arguments);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (stopwatch.seconds() > deadline_seconds) {
      kill(child, SIGKILL);
      waitpid(child, &status, 0);
      return fmt::format("killed at its deadline of {:g} s", deadline_seconds);
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  if (WIFSIGNALED(status)) return fmt::format("ended by signal {}", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("exit status {}", WEXITSTATUS(status));
}

}  // namespace kiln::tools
