#include "common/child.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <limits>
#include <thread>

#include "common/messages.h"
#include "common/timing.h"

namespace kiln::tools {
namespace {

constexpr int kNotStarted = 127;
constexpr double kNoDeadline = std::numeric_limits<double>::infinity();
constexpr std::chrono::milliseconds kPollInterval{5};

/// Stands in for a pipe, and unlike one never makes either side wait.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("kiln", MFD_CLOEXEC)) { check(descriptor_); }
  ~MemoryFile() { close(descriptor_); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  void append(std::string_view bytes) const {
    while (!bytes.empty()) bytes.remove_prefix(check(write(descriptor_, bytes.data(), bytes.size())));
  }

  std::string contents() const {
    std::string bytes(check(lseek(descriptor_, 0, SEEK_END)), '\0');
    bytes.resize(check(pread(descriptor_, bytes.data(), bytes.size(), 0)));
    return bytes;
  }

  /// From its start.
  void become(int stream) const {
    lseek(descriptor_, 0, SEEK_SET);
    dup2(descriptor_, stream);
  }

 private:
  static std::size_t check(ssize_t result) {
    if (result < 0) fail("cannot pass data to another process: {}", std::strerror(errno));
    return result;
  }

  int descriptor_;
};

/// `work` gives the exit status.
pid_t start(const std::function<int()>& work) {
  std::fflush(nullptr);
  const pid_t parent = getpid(), child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  _exit(getppid() == parent ? work() : kNotStarted);
}

std::string wait_for(pid_t child, double deadline_seconds) {
  const Stopwatch stopwatch;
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

/// Returns only if it fails.
int execute(std::vector<std::string>& command) {
  dprintf(STDERR_FILENO, "cannot run %s: %s\n", command[0].c_str(), become(command));
  return kNotStarted;
}

}  // namespace

const char* become(std::vector<std::string>& command) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  return std::strerror(errno);
}

std::string run_child(std::vector<std::string> arguments, double deadline_seconds) {
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe"));
  return wait_for(start([&] { return execute(arguments); }), deadline_seconds);
}

Finished run_program(std::vector<std::string> command, const std::vector<std::string_view>& input) {
  const MemoryFile in, out, messages;
  for (const std::string_view piece : input) in.append(piece);
  const pid_t child = start([&] {
    in.become(STDIN_FILENO);
    out.become(STDOUT_FILENO);
    messages.become(STDERR_FILENO);
    return execute(command);
  });
  return {wait_for(child, kNoDeadline), out.contents(), messages.contents()};
}

std::string result_in_a_copy(const std::function<std::string()>& work) {
  const MemoryFile result;
  const pid_t child = start([&] {
    try {
      result.append(work());
      return EXIT_SUCCESS;
    } catch (const std::exception& error) {
      result.append(error.what());
      return EXIT_FAILURE;
    }
  });
  const std::string failure = wait_for(child, kNoDeadline);
  std::string text = result.contents();
  if (!failure.empty()) throw Error(text.empty() ? failure : text);
  return text;
}

}  // namespace kiln::tools
