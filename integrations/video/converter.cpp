#include "video/converter.h"

extern "C" {
#include <libswscale/swscale.h>
}

namespace kiln::video {
namespace {

/// swscale takes these as full range, whatever they are tagged.
bool is_taken_as_full(const AVFrame& frame) {
  const std::string_view name = av_get_pix_fmt_name(static_cast<AVPixelFormat>(frame.format));
  return is_grey(frame) || name.starts_with("yuvj");
}

}  // namespace

Converter::Converter(const Format& format, const AVFrame& first, const Options& options)
    : options_(options),
      format_(format),
      latest_tags_(tags_of(first)),
      latest_(format),
      scaler_(sws_alloc_context(), sws_freeContext) {}

Frame Converter::convert(const Frame& frame) {
  if (tags_of(*frame) != latest_tags_) {
    latest_tags_ = tags_of(*frame);
    latest_ = format_of(*frame, options_);
  }
  const bool same_range = latest_.range == format_.range;
  if (frame->format == format_.pixels && latest_.matrix == format_.matrix && same_range) return frame;

  frame->colorspace = latest_.matrix;
  frame->color_range = latest_.range;
  frame->chroma_location = latest_.siting;
  Frame result = new_frame();
  check(av_frame_copy_props(result.get(), frame.get()), "cannot convert a frame");
  result->format = format_.pixels;
  result->width = frame->width;
  result->height = frame->height;
  result->colorspace = format_.matrix;
  result->color_range = same_range && is_taken_as_full(*frame) ? AVCOL_RANGE_JPEG : format_.range;
  result->chroma_location = format_.siting;
  check(sws_scale_frame(scaler_.get(), result.get(), frame.get()), "cannot convert a frame");
  return result;
}

}  // namespace kiln::video
