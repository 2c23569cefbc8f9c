#pragma once

#include "video/journal.h"
#include "video/source.h"

namespace kiln::video {

/// Where finished frames go, a segment at a time.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void begin_segment(std::int64_t segment) = 0;
  /// A packed frame, which must not change afterwards.
  virtual void write(const Frame& frame) = 0;
  /// Returns once the frames so far are on the disk.
  virtual void end_segment() = 0;
  /// Returns the whole result, in the journal's folder.
  virtual std::filesystem::path finish() = 0;
};

/// Takes the segments in order. Without a journal it writes to standard output.
std::unique_ptr<Sink> y4m_sink(const Format& format, const Journal* journal);
/// Numbered PNG files.
std::unique_ptr<Sink> picture_sink(const Options& options, const Format& format, const Journal& journal);
/// An encoded video, with the source's other streams.
std::unique_ptr<Sink> video_sink(const Options& options, const Format& format, const Journal& journal,
                                 const Source& source);

}  // namespace kiln::video
