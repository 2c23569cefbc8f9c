#include "video/job.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "video/processor.h"
#include "video/schedule.h"
#include "video/sink.h"

namespace kiln::video {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

class Meter {
 public:
  Meter(std::int64_t done, std::int64_t total) : first_(done), done_(done), total_(total) {}
  ~Meter() {
    if (bar_) bar_({.kind = ProgressEvent::Kind::Finish});
  }

  void count_frame() {
    ++done_;
    if (!bar_ || Clock::now() - shown_ < std::chrono::milliseconds(200)) return;
    shown_ = Clock::now();
    std::string text = fmt::format("{:.1f} fps", rate());
    if (total_ >= done_) {
      const auto left = static_cast<std::int64_t>(static_cast<double>(total_ - done_) / rate());
      text += fmt::format(", {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
    }
    bar_({.kind = ProgressEvent::Kind::Step, .phase = text, .done = done_, .total = std::max(total_, done_)});
  }

  std::string summary() const { return fmt::format("{} frames at {:.1f} fps", done_ - first_, rate()); }

 private:
  double rate() const {
    return static_cast<double>(done_ - first_) / std::chrono::duration<double>(Clock::now() - start_).count();
  }

  std::int64_t first_, done_, total_;
  Clock::time_point start_ = Clock::now(), shown_;
  ProgressMonitor bar_ = tools::progress_bar();
};

// Each worker takes a frame through all three steps. They read one at a time, run side by side, and write in
// the order in which they read. So memory holds one frame for each worker, however long the video.
class Pipeline {
 public:
  Pipeline(Schedule& schedule, Processor& processor, std::function<void(std::string_view, Time)> deliver)
      : schedule_(schedule), processor_(processor), deliver_(std::move(deliver)) {}

  void run() {
    std::vector<std::jthread> workers;
    for (int i = 0; i < processor_.lane_count() + 2; ++i) workers.emplace_back([this] { work(); });
    workers.clear();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work() {
    Frame result;
    for (bool more = true; more;) {
      std::int64_t number = 0;
      std::optional<Task> task;
      std::exception_ptr failure = attempt([&] {
        const std::scoped_lock lock(reading_);
        number = read_++;
        // Stopped while it reads, so that a failure there ends the reading for all.
        if (std::exchange(exhausted_, true) || failed_) return;
        task = schedule_.next();
        exhausted_ = !task;
      });
      if (task) failure = attempt([&] { make(*task, result); });

      std::unique_lock lock(writing_);
      turn_.wait(lock, [&] { return written_ == number; });
      if (task && !failure && !failure_) {
        const std::string_view samples(reinterpret_cast<char*>(result->buf[0]->data), result->buf[0]->size);
        failure = attempt([&] { deliver_(samples, task->time); });
      }
      if (!failure_) failure_ = failure;
      failed_ = failure_ != nullptr;
      more = task && !failed_;
      ++written_;
      turn_.notify_all();
    }
  }

  void make(const Task& task, Frame& result) {
    if (!result) result = processor_.result_format().new_packed_frame();
    if (task.is_copy) {
      check(av_frame_copy(result.get(), task.window[0].get()), "cannot copy a frame");
    } else {
      processor_.run(task.window, task.between, *result);
    }
  }

  static std::exception_ptr attempt(const std::function<void()>& step) {
    try {
      step();
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  Schedule& schedule_;
  Processor& processor_;
  std::function<void(std::string_view, Time)> deliver_;

  std::mutex reading_, writing_;
  std::condition_variable turn_;
  std::int64_t read_ = 0, written_ = 0;
  bool exhausted_ = false;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;  ///< of the earliest frame
};

bool writes_pictures(const Options& options) {
  return !options.output.has_filename() || fs::is_directory(options.output);
}
bool writes_y4m(const Options& options) {
  return options.output == "-" || options.output.extension() == ".y4m";
}

void refuse_idle_options(const Options& options) {
  const EncoderOptions& encoder = options.encoder;
  const bool encodes = !encoder.codec.empty() || encoder.quality || !encoder.settings.empty();
  if (encodes && (writes_y4m(options) || writes_pictures(options)))
    tools::fail("this output has no codec to set");
  if (encoder.size && writes_y4m(options))
    tools::fail("y4m is written at the model's size, so --size does not apply");
  if (options.output != "-") return;
  if (options.resume) tools::fail("a job that writes a pipe cannot be resumed");
  if (isatty(STDOUT_FILENO) != 0) tools::fail("standard output is a terminal, and -o - writes video there");
}

}  // namespace

void run_job(const Options& options) {
  refuse_idle_options(options);
  Source source(options);
  std::optional<Journal> journal;
  if (options.output != "-") journal.emplace(options);
  Processor processor(options, source.format(), writes_pictures(options));
  const Format& format = processor.result_format();
  const std::unique_ptr<Sink> sink = writes_pictures(options) ? picture_sink(options, format, *journal)
                                     : writes_y4m(options) ? y4m_sink(format, journal ? &*journal : nullptr)
                                                           : video_sink(options, format, *journal, source);

  // Decoding is cheap beside the model and, unlike seeking, exact.
  Schedule schedule(source, processor.channels(), options);
  const std::int64_t finished = journal ? journal->frame_count() : 0;
  for (std::int64_t i = 0; i < finished; ++i) schedule.next();

  Meter meter(finished, source.frame_count() * options.interpolation);
  std::vector<Time> times;
  const auto end_segment = [&] {
    sink->end_segment();
    if (journal) journal->record(times);
    times.clear();
  };
  Pipeline(schedule, processor, [&](std::string_view samples, Time time) {
    sink->write(samples);
    times.push_back(time);
    if (std::ssize(times) == options.segment_frames) end_segment();
    meter.count_frame();
  }).run();
  if (!times.empty()) end_segment();
  if (journal) journal->publish(sink->finish());
  tools::tell(LogLevel::Info, meter.summary());
}

}  // namespace kiln::video
