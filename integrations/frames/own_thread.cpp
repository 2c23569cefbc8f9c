#include "frames/own_thread.h"

#include <utility>

namespace kiln::frames {

void OwnThread::run(std::function<void()> work) {
  std::unique_lock lock(mutex_);
  task_ = std::packaged_task<void()>(std::move(work));
  std::future<void> done = task_.get_future();
  lock.unlock();
  given_.notify_one();
  done.get();
}

void OwnThread::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (given_.wait(lock, stop, [this] { return task_.valid(); })) std::exchange(task_, {})();
}

}  // namespace kiln::frames
