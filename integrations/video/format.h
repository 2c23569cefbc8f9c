#pragma once

#include "frames/runner.h"
#include "video/libav.h"
#include "video/options.h"

namespace kiln::video {

/// What the samples of a video's frames mean. The pixels are planar YUV or planar RGB.
struct Format {
  frames::Size size;
  AVPixelFormat pixels = AV_PIX_FMT_NONE;
  AVColorSpace matrix = AVCOL_SPC_UNSPECIFIED;
  AVColorRange range = AVCOL_RANGE_UNSPECIFIED;
  AVColorPrimaries primaries = AVCOL_PRI_UNSPECIFIED;
  AVColorTransferCharacteristic transfer = AVCOL_TRC_UNSPECIFIED;
  AVChromaLocation siting = AVCHROMA_LOC_UNSPECIFIED;
  AVRational pixel_aspect = {0, 1};
  AVRational rate = {0, 1};  ///< nominal

  bool is_rgb() const;
  int depth() const;
  DType sample_type() const { return depth() > 8 ? DType::U16 : DType::U8; }
  /// The pixels for each chroma sample: 1 or 2 along each axis.
  frames::Size subsampling() const;

  /// Y, Cb and Cr; or G, B and R.
  std::array<frames::Plane, 3> planes_of(const AVFrame& frame) const;
  /// Its planes follow each other without padding, in zeroed pages that no later frame will reuse.
  Frame new_packed_frame() const;
  std::size_t packed_bytes() const;
};

/// Of a packed frame.
std::string_view samples_of(const Frame& frame);

bool is_grey(const AVFrame& frame);

/// The format in which frames like this one are processed. Missing tags are guessed as players do.
Format format_of(const AVFrame& frame, const Options& options);

/// At the size that the options ask for, with the same shape on a screen.
Format resized(Format format, const EncoderOptions& encoder);

/// The source's format as RGB for pictures, or else as YUV.
Format converted(const Format& source, bool to_rgb);

}  // namespace kiln::video
