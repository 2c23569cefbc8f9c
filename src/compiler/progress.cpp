#include "compiler/progress.h"

#include "base/log.h"

namespace kiln::compiler {

Phase::Phase(ProgressMonitor monitor, std::string name, i64 steps)
    : Phase(std::move(monitor), "", std::move(name), steps) {}

Phase::Phase(const Phase& parent, std::string name, i64 steps)
    : Phase(parent.monitor_, parent.name_, std::move(name), steps) {}

Phase::Phase(ProgressMonitor monitor, std::string parent, std::string name, i64 steps)
    : monitor_(std::move(monitor)), parent_(std::move(parent)), name_(std::move(name)), total_(steps) {
  if (report(ProgressEvent::Kind::Start)) return;
  report(ProgressEvent::Kind::Finish);
  throw Cancelled();
}

Phase::~Phase() {
  try {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    log(LogLevel::Debug, "{} ({} steps) took {:.3f} s", name_, total_, elapsed.count());
    report(ProgressEvent::Kind::Finish);
  } catch (...) {  // the work is over, and another error may be on its way up
  }
}

void Phase::step() {
  const std::scoped_lock lock(mutex_);
  ++done_;
  cancelled_ = cancelled_ || !report(ProgressEvent::Kind::Step);
  if (cancelled_) throw Cancelled();
}

bool Phase::report(ProgressEvent::Kind kind) const {
  return !monitor_ || monitor_({kind, name_, parent_, done_, total_});
}

}  // namespace kiln::compiler
