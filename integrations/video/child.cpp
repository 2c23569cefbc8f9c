#include "video/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>

#include "video/pipe.h"

namespace kiln::video {

Child::Child(std::vector<std::string> arguments) : program_(arguments[0]) {
  tools::tell(LogLevel::Debug, fmt::format("starting {}", fmt::join(arguments, " ")));
  std::vector<char*> words;
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) tools::fail("cannot make a pipe: {}", std::strerror(errno));
  widen_pipe(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
  const int error = posix_spawnp(&process_, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[0]);
  input_ = ends[1];
  if (error == 0) return;
  close(input_);
  tools::fail("cannot start {}: {}", program_, std::strerror(error));
}

Child::~Child() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  close_and_wait();
}

void Child::write(const Frame& frame) {
  if (!hand_over(input_, samples_of(frame))) tools::fail("{} stopped taking frames", program_);
}

void Child::finish() {
  if (close_and_wait() != 0) tools::fail("{} failed", program_);
}

int Child::close_and_wait() {
  close(input_);
  int status = -1;
  waitpid(std::exchange(process_, 0), &status, 0);
  return status;
}

}  // namespace kiln::video
