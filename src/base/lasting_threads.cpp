#include "base/lasting_threads.h"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace kiln {
namespace {

class Threads {
 public:
  std::future<void> run(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    if (unclaimed_ == 0) {
      std::thread([this] { serve(); }).detach();
    } else {
      --unclaimed_;
    }
    tasks_.push_back({std::move(work), {}});
    arrived_.notify_one();
    return tasks_.back().done.get_future();
  }

 private:
  struct Task {
    std::function<void()> work;
    std::promise<void> done;
  };

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      arrived_.wait(lock, [&] { return !tasks_.empty(); });
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task.work();
      lock.lock();
      ++unclaimed_;  // first, so that whoever waits for this task finds the thread free
      task.done.set_value();
    }
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Task> tasks_;
  int unclaimed_ = 0;
};

// Never destroyed, since its threads wait on it to the end. A forked child has none of them, and starts anew.
Threads* threads = [] {
  pthread_atfork(nullptr, nullptr, [] { threads = new Threads; });
  return new Threads;
}();

}  // namespace

std::future<void> run_on_lasting_thread(std::function<void()> work) { return threads->run(std::move(work)); }

}  // namespace kiln
