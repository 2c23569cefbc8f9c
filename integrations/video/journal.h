#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <vector>

#include "video/options.h"

namespace kiln::video {

/// When a frame is shown, in the result's time base.
struct Time {
  std::int64_t pts = 0, duration = 0;
};

/// The folder beside the output in which a job's work gathers, and its record of the finished segments.
class Journal {
 public:
  /// Starts a job or, if the options ask, takes one up. Throws Error rather than lose or mix earlier work.
  explicit Journal(const Options& options);
  Journal(const Journal&) = delete;
  /// Removes the folder, unless it holds a finished segment.
  ~Journal();

  const std::filesystem::path& folder() const { return folder_; }
  int segment_count() const { return segments_; }
  std::int64_t frame_count() const { return frames_; }
  std::vector<Time> times_of(int segment) const;

  /// For a segment whose frames are on the disk.
  void record(const std::vector<Time>& times);
  /// Moves the finished result, which is in folder(), to the output, and removes the rest.
  void publish(const std::filesystem::path& result);

 private:
  std::filesystem::path times_file(int segment) const;
  void lock();

  std::filesystem::path output_, folder_;
  bool overwrite_;
  std::shared_ptr<std::FILE> lock_;
  int segments_ = 0;
  std::int64_t frames_ = 0;
};

/// Waits until a file's contents are on the disk.
void sync_file(const std::filesystem::path& path);

}  // namespace kiln::video
