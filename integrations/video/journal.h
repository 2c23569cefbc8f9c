#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "video/options.h"

namespace kiln::video {

/// When a frame is shown, in the result's time base.
struct Time {
  std::int64_t pts = 0, duration = 0;
};

/// What is known of the result once the source has been read to its end.
struct Ending {
  std::int64_t frames = 0;
  frames::Size size;
};

/// The folder beside the output in which a job's work gathers, and its record of the finished segments.
/// Processes that take up a job for some of its segments share the folder. Any other has it to itself.
class Journal {
 public:
  /// Starts a job or, if the options ask, takes one up. Throws Error rather than lose or mix earlier work.
  explicit Journal(const Options& options);
  Journal(const Journal&) = delete;
  /// Removes the folder, unless it holds a finished segment or other processes may come to it.
  ~Journal();

  const std::filesystem::path& folder() const { return folder_; }
  /// When this process began.
  std::int64_t finished_frames() const { return finished_frames_; }
  bool is_finished(std::int64_t segment) const { return std::filesystem::exists(times_file(segment)); }
  std::vector<Time> times_of(std::int64_t segment) const;

  /// Waits for any other process that is making the segment.
  void begin(std::int64_t segment);
  /// For the segment that was begun, once its frames are on the disk.
  void record(const std::vector<Time>& times);
  void record(const Ending& ending);

  /// None until every segment is finished.
  std::optional<Ending> ending() const;
  /// For a job that has its ending.
  std::int64_t segment_count() const { return segments_for(ending().value().frames); }
  /// Moves the finished result, which is in folder(), to the output, and removes the rest.
  void publish(const std::filesystem::path& result);

 private:
  using Lock = std::shared_ptr<std::FILE>;

  std::filesystem::path times_file(std::int64_t segment) const;
  std::int64_t segments_for(std::int64_t frames) const;
  Lock lock(const std::filesystem::path& file, int operation) const;
  void clear();

  std::filesystem::path output_, folder_;
  bool overwrite_;
  std::int64_t segment_frames_;
  Lock job_lock_, segment_lock_;
  std::int64_t finished_frames_ = 0, begun_ = 0;
  bool worth_keeping_ = false;
};

/// Waits until a file's contents are on the disk.
void sync_file(const std::filesystem::path& path);

}  // namespace kiln::video
