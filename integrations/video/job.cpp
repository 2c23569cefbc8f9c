#include "video/job.h"

#include <unistd.h>

#include "video/meter.h"
#include "video/pipeline.h"
#include "video/sink.h"

namespace kiln::video {
namespace {

bool writes_pictures(const Options& options) {
  return !options.output.has_filename() || std::filesystem::is_directory(options.output);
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
  if (options.segments && writes_y4m(options))
    throw Error("y4m is written from start to end, so --segments does not apply",
                "--codec ffv1 is lossless too");
  if (options.output != "-") return;
  if (options.resume) tools::fail("a job that writes a pipe cannot be resumed");
  if (isatty(STDOUT_FILENO) != 0) tools::fail("standard output is a terminal, and -o - writes video there");
}

class Job {
 public:
  explicit Job(const Options& options) : options_(options), source_(options) {
    if (options.output != "-") journal_.emplace(options);
  }

  Outcome run() {
    if (options_.segments && options_.segments->is_empty()) {
      if (options_.tune_only) const Processor tuned(options_, source_.format(), result_format());
      return {};
    }
    if (const std::optional<Ending> ending = journal_ ? journal_->ending() : std::nullopt) {
      open_sink(ending->size);
    } else {
      make_segments();
    }
    if (journal_ && !options_.segments) journal_->publish(sink_->finish());
    return outcome_;
  }

 private:
  Format result_format() const {
    Format format = converted(source_.format(), writes_pictures(options_));
    format.rate = av_mul_q(format.rate, {options_.interpolation, 1});
    return format;
  }

  void open_sink(frames::Size size) {
    Format format = result_format();
    format.size = size;
    sink_ = writes_pictures(options_) ? picture_sink(options_, format, *journal_)
            : writes_y4m(options_)    ? y4m_sink(format, journal_ ? &*journal_ : nullptr)
                                      : video_sink(options_, format, *journal_, source_);
  }

  void make_segments() {
    Processor processor(options_, source_.format(), result_format());
    const frames::Size size = processor.result_format().size;
    open_sink(size);

    Schedule schedule(source_, processor.channels(), options_);
    std::optional<Task> first = next_wanted(schedule);  // before the clock starts, since it may lie far in
    const auto next = [&] { return first ? std::exchange(first, std::nullopt) : next_wanted(schedule); };
    const std::int64_t total = source_.frame_count() * options_.interpolation;
    Meter meter(journal_ ? journal_->finished_frames() : 0, options_.segments ? 0 : total);
    run_pipeline(next, processor, [&](const Task& task, const Frame& frame) {
      deliver(task, frame);
      meter.count_frame();
    });
    if (!times_.empty()) end_segment();
    if (journal_ && schedule.has_ended()) journal_->record(Ending{schedule.task_count(), size});
    outcome_ = {meter.frames(), meter.rate()};
    tools::tell(LogLevel::Info, fmt::format("{} frame{} at {:.1f} fps", outcome_.frames,
                                            outcome_.frames == 1 ? "" : "s", outcome_.fps));
  }

  // Frames of other segments are decoded too. That is cheap beside the model and, unlike seeking, exact.
  std::optional<Task> next_wanted(Schedule& schedule) {
    const SegmentRange range = options_.segments.value_or(SegmentRange{});
    while (schedule.task_count() / options_.segment_frames < range.end) {
      std::optional<Task> task = schedule.next();
      if (!task) break;
      if (task->number % options_.segment_frames == 0) {
        const std::int64_t segment = task->number / options_.segment_frames;
        wants_segment_ = range.contains(segment) && !(journal_ && journal_->is_finished(segment));
      }
      if (wants_segment_) return task;
    }
    return std::nullopt;
  }

  void deliver(const Task& task, const Frame& frame) {
    if (times_.empty()) {
      const std::int64_t segment = task.number / options_.segment_frames;
      if (journal_) journal_->begin(segment);
      sink_->begin_segment(segment);
    }
    sink_->write(frame);
    times_.push_back(task.time);
    if (std::ssize(times_) == options_.segment_frames) end_segment();
  }

  void end_segment() {
    sink_->end_segment();
    if (journal_) journal_->record(times_);
    times_.clear();
  }

  const Options& options_;
  Source source_;
  std::optional<Journal> journal_;  ///< none for a pipe
  std::unique_ptr<Sink> sink_;
  Outcome outcome_;
  bool wants_segment_ = false;  ///< the one being read
  std::vector<Time> times_;     ///< of the one being written
};

}  // namespace

Outcome run_job(const Options& options) {
  refuse_idle_options(options);
  return Job(options).run();
}

}  // namespace kiln::video
