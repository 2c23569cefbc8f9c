#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "video/format.h"

namespace kiln::video {

/// A program that reads from this one. No shell sees its arguments. It is killed unless finish() was called.
class Child {
 public:
  explicit Child(std::vector<std::string> arguments);
  Child(const Child&) = delete;
  ~Child();

  /// A packed frame, which must not change afterwards.
  void write(const Frame& frame);
  /// Ends its input, and throws Error unless it then succeeds.
  void finish();

 private:
  int close_and_wait();

  std::string program_;
  pid_t process_ = 0;
  int input_ = -1;
};

}  // namespace kiln::video
