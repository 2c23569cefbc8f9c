// From encoded segments to the output file.
#pragma once

#include <deque>
#include <map>

#include "video/journal.h"
#include "video/source.h"

namespace kiln::video {

std::filesystem::path segment_file(const Journal& journal, std::int64_t segment);
/// The constant rate of the frames in a segment.
AVRational segment_rate(const Format& format);

/// Gives the segments' frames their real times, and puts them among the source's other streams.
class Joiner {
 public:
  /// Throws Error now if the output's container cannot hold those streams.
  Joiner(const Options& options, const Format& format, const Source& source);

  /// Tries a segment of one frame, with a file beside it. Throws Error if the container does not give it
  /// back.
  void rehearse(const std::filesystem::path& sample);
  /// Returns the file, which is in the journal's folder.
  std::filesystem::path join(const Journal& journal);

 private:
  /// One of the source's other streams. Times are in its time base.
  struct Copy {
    AVStream* stream = nullptr;
    std::int64_t shift = 0;  ///< added to its times, once they have started again
    std::int64_t end = INT64_MIN;
  };

  /// Starts a file in the folder, for video that is coded like this.
  std::filesystem::path open(const std::filesystem::path& folder, const AVCodecParameters& coded);
  void close();
  std::string failure() const { return "cannot write " + name_; }
  void add_video(const AVCodecParameters& coded);
  void add_copy(const AVStream& original);
  void add_chapters();
  void append_segment(const Journal& journal, std::int64_t segment);
  /// Copies the other streams' packets until one is later than that time of the video.
  void copy_until(std::int64_t time);
  /// Where files were joined end to end, times start again. They carry on instead, as the video's do.
  void continue_times(AVPacket& packet, Copy& copy);
  void write(AVPacket& packet, AVRational time_base, const AVStream& stream);

  Format format_;
  const Source& source_;
  AVRational time_base_;
  std::string name_;
  const AVOutputFormat* container_;
  Input original_;  ///< null for pictures and pipes
  std::vector<int> kept_;

  std::shared_ptr<AVFormatContext> output_;
  AVStream* video_ = nullptr;
  std::map<int, Copy> copies_;
  std::int64_t latest_shift_ = 0;  ///< in the video's time base
  std::deque<std::int64_t> decode_times_;
  std::int64_t copied_until_ = INT64_MIN;
};

}  // namespace kiln::video
