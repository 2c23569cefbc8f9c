#pragma once

#include <tuple>

#include "video/format.h"

struct SwsContext;

namespace kiln::video {

/// Brings decoded frames to one Format. A source may change its layout, matrix or range at any frame.
class Converter {
 public:
  /// `format` is that of the `first` frame.
  Converter(const Format& format, const AVFrame& first, const Options& options);

  /// The frame itself, if it is in the format already.
  Frame convert(const Frame& frame);

 private:
  using Tags = std::tuple<int, AVColorSpace, AVColorRange>;
  static Tags tags_of(const AVFrame& frame) { return {frame.format, frame.colorspace, frame.color_range}; }

  const Options& options_;
  Format format_;
  Tags latest_tags_;
  Format latest_;  ///< what those tags mean
  std::shared_ptr<SwsContext> scaler_;
};

}  // namespace kiln::video
