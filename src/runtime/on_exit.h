#pragma once

#include <utility>

namespace kiln::runtime {

/// Calls a function when its scope ends, in whatever way.
template <class Action>
class OnExit {
 public:
  explicit OnExit(Action action) : action_(std::move(action)) {}
  ~OnExit() { action_(); }
  OnExit(const OnExit&) = delete;
  OnExit& operator=(const OnExit&) = delete;

 private:
  Action action_;
};

}  // namespace kiln::runtime
