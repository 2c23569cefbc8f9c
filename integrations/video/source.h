#pragma once

#include <atomic>

#include "video/converter.h"

namespace kiln::video {

/// The decoded frames of a file, a folder of pictures or a y4m pipe, all in one Format.
class Source {
 public:
  explicit Source(const Options& options);

  const Format& format() const { return format_; }
  const AVStream& stream() const { return *stream_; }
  /// An estimate; 0 if there is none.
  std::int64_t frame_count() const;
  /// The first frame as it was decoded, for its side data.
  const AVFrame& first_frame() const { return *first_; }

  /// Null after the last. Its `pts` and `duration` are in the stream's time base, and `pts` always grows.
  /// Throws an Error that names the frame if the source is damaged.
  Frame read();

 private:
  Frame decode();
  void feed_decoder();
  /// Null for the end.
  void send(const AVPacket* packet);
  /// As av_read_frame().
  int read_picture(AVPacket& packet);
  void require_complete() const;
  /// Throws, or warns if the options accept damage.
  void report_damage(std::string_view detail) const;

  std::string name_;
  bool accepts_damage_;
  std::atomic<bool> error_logged_ = false;       ///< before the contexts that set it
  std::vector<std::filesystem::path> pictures_;  ///< of a folder
  std::int64_t pictures_read_ = 0;
  Input input_;
  AVStream* stream_ = nullptr;
  std::shared_ptr<AVCodecContext> decoder_;
  std::optional<Converter> converter_;
  Format format_;
  Frame first_;
  std::int64_t count_ = 0;
  std::int64_t last_time_ = 0, next_time_ = 0;
  double seconds_read_ = 0;
  std::int64_t bytes_read_ = 0;
};

}  // namespace kiln::video
