#include "video/pipe.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

namespace kiln::video {

void widen_pipe(int file) { fcntl(file, F_SETPIPE_SZ, 1 << 20); }

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

bool hand_over(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const iovec rest = {const_cast<char*>(bytes.data()), bytes.size()};
    const ssize_t taken = vmsplice(file, &rest, 1, 0);
    if (taken < 0) break;  // as it does for any file but a pipe
    bytes.remove_prefix(taken);
  }
  return write_all(file, bytes);
}

}  // namespace kiln::video
