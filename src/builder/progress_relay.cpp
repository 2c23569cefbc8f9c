#include "builder/progress_relay.h"

#include <algorithm>

namespace kiln::builder {

// Without a monitor, a build inside another one is cancelled with that.
ProgressRelay::ProgressRelay(ProgressMonitor monitor)
    : monitor_(std::move(monitor)), scope_(monitor_ ? &query_ : cancellation_query()) {}

ProgressMonitor ProgressRelay::monitor() {
  if (!monitor_) return {};
  return [this](const ProgressEvent& event) { return pass_on(event); };
}

bool ProgressRelay::pass_on(const ProgressEvent& event) {
  const std::scoped_lock lock(mutex_);
  const auto phase = std::ranges::find(open_.rbegin(), open_.rend(), event.phase, &OpenPhase::name);
  if (event.kind == ProgressEvent::Kind::Start) {
    open_.push_back({std::string(event.phase), std::string(event.parent), event.done, event.total});
  } else if (event.kind == ProgressEvent::Kind::Step) {
    phase->done = event.done;
  } else {
    open_.erase(std::next(phase).base());
  }
  tell(event);
  return !cancelled_;
}

void ProgressRelay::tell(const ProgressEvent& event) {
  if (!monitor_(event)) cancelled_ = true;
}

bool ProgressRelay::poll() {
  if (cancelled_ || std::this_thread::get_id() != owner_) return cancelled_;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_poll_ < kCancellationPeriod) return false;
  last_poll_ = now;  // first, since the monitor may itself do work that polls
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && !open_.empty()) {
    const OpenPhase& phase = open_.back();
    tell({ProgressEvent::Kind::Step, phase.name, phase.parent, phase.done, phase.total});
  }
  return cancelled_;
}

}  // namespace kiln::builder
