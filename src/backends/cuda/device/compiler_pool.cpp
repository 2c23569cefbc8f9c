#include "backends/cuda/device/compiler_pool.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/log.h"
#include "base/module.h"

namespace kiln::cuda {
namespace {

constexpr int kMostCompilingHere = 2;
constexpr const char* kHelperName = "kiln-compile-helper";

// A message is its size and then its bytes. False or nothing means that the other side has gone.

template <class Byte, class Move>
bool move_all(Byte* bytes, std::size_t size, Move move) {
  while (size > 0) {
    const ssize_t moved = move(bytes, size);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    bytes += moved;
    size -= moved;
  }
  return true;
}

bool send_message(int socket, std::string_view message) {
  const auto out = [&](const char* bytes, std::size_t size) {
    return send(socket, bytes, size, MSG_NOSIGNAL);
  };
  const std::size_t size = message.size();
  return move_all(reinterpret_cast<const char*>(&size), sizeof(size), out) &&
         move_all(message.data(), size, out);
}

std::optional<std::string> receive_message(int socket) {
  const auto in = [&](char* bytes, std::size_t size) { return recv(socket, bytes, size, 0); };
  std::size_t size = 0;
  if (!move_all(reinterpret_cast<char*>(&size), sizeof(size), in)) return std::nullopt;
  std::string message(size, 0);
  return move_all(message.data(), size, in) ? std::optional(std::move(message)) : std::nullopt;
}

}  // namespace

class CompilerPool::Helper {
 public:
  Helper() {
    std::string program = module_folder() / kHelperName;
    std::string nvrtc = nvrtc_path();
    const std::array<char*, 3> arguments{program.data(), nvrtc.data(), nullptr};
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    posix_spawn_file_actions_t actions{};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    if (posix_spawn(&process_, program.c_str(), &actions, nullptr, arguments.data(), environ) != 0)
      process_ = 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    socket_ = ends[0];
  }

  ~Helper() {
    close(socket_);
    if (process_ == 0) return;
    kill(process_, SIGKILL);  // after a cancellation it is still compiling
    waitpid(process_, nullptr, 0);
  }

  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;

  std::optional<std::string> compile(const Unit& unit) const {
    const bool sent = send_message(socket_, unit.text) && send_message(socket_, unit.kernel) &&
                      send_message(socket_, unit.architecture);
    if (!sent) return std::nullopt;
    pollfd answer{socket_, POLLIN, 0};
    while (poll(&answer, 1, kCancellationPeriod.count()) <= 0) stop_if_cancelled();
    return receive_message(socket_);
  }

 private:
  pid_t process_ = 0;
  int socket_ = -1;
};

std::shared_ptr<CompilerPool> CompilerPool::shared() {
  static std::mutex mutex;
  static std::weak_ptr<CompilerPool> current;
  const std::lock_guard lock(mutex);
  std::shared_ptr<CompilerPool> pool = current.lock();
  if (!pool) current = pool = std::make_shared<CompilerPool>();
  return pool;
}

std::string CompilerPool::compile(const Unit& unit) {
  std::unique_lock lock(mutex_);
  if (compiling_here_ >= kMostCompilingHere) {
    lock.unlock();
    // If a helper fails, compiling here either succeeds or says why.
    if (std::optional<std::string> binary = compile_in_helper(unit)) return *std::move(binary);
    log(LogLevel::Debug, "{} did not compile {}", kHelperName, unit.kernel);
    lock.lock();
  }
  ++compiling_here_;
  lock.unlock();
  const std::shared_ptr<void> on_return(nullptr, [&](void*) {
    lock.lock();
    --compiling_here_;
  });
  return cuda::compile(unit);
}

std::optional<std::string> CompilerPool::compile_in_helper(const Unit& unit) {
  std::shared_ptr<Helper> helper;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    helper = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!helper) helper = std::make_shared<Helper>();
  std::optional<std::string> binary = helper->compile(unit);
  if (const std::lock_guard lock(mutex_); binary) idle_.push_back(std::move(helper));
  return binary;
}

/// What a helper process does: it compiles the units that arrive on its standard input, until one fails.
extern "C" [[gnu::visibility("default")]] int kiln_serve_compiler_pool(const char* nvrtc) try {
  setenv(kNvrtcVariable, nvrtc, 1);
  while (const std::optional<std::string> text = receive_message(STDIN_FILENO)) {
    const Unit unit{*text, receive_message(STDIN_FILENO).value(), receive_message(STDIN_FILENO).value()};
    send_message(STDIN_FILENO, compile(unit));
  }
  return 0;
} catch (const std::exception&) {
  return 1;
}

}  // namespace kiln::cuda
