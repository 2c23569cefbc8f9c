#include "video/pipeline.h"

#include <atomic>
#include <thread>

namespace kiln::video {
namespace {

// Beside those that hold a lane, one reads, one writes, and others get or free memory.
constexpr int kSpareWorkers = 4;

// Each worker takes a frame through all three steps. They read one at a time, run side by side, and write in
// the order in which they read.
class Pipeline {
 public:
  Pipeline(const NextTask& next, Processor& processor, const Delivery& deliver)
      : next_(next), processor_(processor), deliver_(deliver) {}

  void run() {
    std::vector<std::jthread> workers;
    for (int i = 0; i < processor_.lane_count() + kSpareWorkers; ++i)
      workers.emplace_back([this] { work(); });
    workers.clear();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work() {
    for (bool more = true; more;) {
      std::int64_t number = 0;
      std::optional<Task> task;
      std::exception_ptr failure = attempt([&] {
        const std::scoped_lock lock(reading_);
        number = read_++;
        // Stopped while it reads, so that a failure there ends the reading for all.
        if (std::exchange(exhausted_, true) || failed_) return;
        task = next_();
        exhausted_ = !task;
      });
      Frame result;  // declared before the lock, so that freeing it holds up no other worker
      if (task) failure = attempt([&] { result = make(*task); });

      std::unique_lock lock(writing_);
      turn_.wait(lock, [&] { return written_ == number; });
      if (task && !failure && !failure_) failure = attempt([&] { deliver_(*task, result); });
      if (!failure_) failure_ = failure;
      failed_ = failure_ != nullptr;
      more = task && !failed_;
      ++written_;
      turn_.notify_all();
    }
  }

  Frame make(const Task& task) {
    Frame result = processor_.result_format().new_packed_frame();
    if (task.is_copy) {
      check(av_frame_copy(result.get(), task.window[0].get()), "cannot copy a frame");
    } else {
      tools::concerning(fmt::format("frame {}", task.number),
                        [&] { processor_.run(task.window, task.between, *result); });
    }
    return result;
  }

  static std::exception_ptr attempt(const std::function<void()>& step) {
    try {
      step();
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  const NextTask& next_;
  Processor& processor_;
  const Delivery& deliver_;

  std::mutex reading_, writing_;
  std::condition_variable turn_;
  std::int64_t read_ = 0, written_ = 0;
  bool exhausted_ = false;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;  ///< of the earliest frame
};

}  // namespace

void run_pipeline(const NextTask& next, Processor& processor, const Delivery& deliver) {
  Pipeline(next, processor, deliver).run();
}

}  // namespace kiln::video
