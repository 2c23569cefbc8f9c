#include "video/format.h"

extern "C" {
#include <libavutil/imgutils.h>
}
#include <sys/mman.h>

namespace kiln::video {
namespace {

AVPixelFormat planar(std::string_view layout, int depth) {
  const int stored = depth <= 10 ? 10 : depth <= 12 ? 12 : 16;
  return av_get_pix_fmt((depth <= 8 ? std::string(layout) : fmt::format("{}{}", layout, stored)).c_str());
}

AVPixelFormat planar_like(const AVPixFmtDescriptor& pixels) {
  const int depth = pixels.comp[0].depth;
  if ((pixels.flags & (AV_PIX_FMT_FLAG_RGB | AV_PIX_FMT_FLAG_PAL | AV_PIX_FMT_FLAG_XYZ)) != 0)
    return planar("gbrp", depth);
  if (pixels.nb_components < 3 || pixels.log2_chroma_h > 0) return planar("yuv420p", depth);
  return planar(pixels.log2_chroma_w > 0 ? "yuv422p" : "yuv444p", depth);
}

void guess_missing_tags(Format& format) {
  const bool high_definition = format.size.width >= 1280 || format.size.height > 576;
  if (format.matrix == AVCOL_SPC_UNSPECIFIED) {
    format.matrix = high_definition ? AVCOL_SPC_BT709 : AVCOL_SPC_SMPTE170M;
    tools::tell(LogLevel::Info,
                fmt::format("the source names no matrix: taking {} for its size (see --matrix)",
                            av_color_space_name(format.matrix)));
  }
  if (format.range == AVCOL_RANGE_UNSPECIFIED) format.range = AVCOL_RANGE_MPEG;
  if (format.siting == AVCHROMA_LOC_UNSPECIFIED) format.siting = AVCHROMA_LOC_LEFT;
  const bool wide_gamut = format.matrix == AVCOL_SPC_BT2020_NCL;
  if (format.primaries == AVCOL_PRI_UNSPECIFIED)
    format.primaries = wide_gamut ? AVCOL_PRI_BT2020 : AVCOL_PRI_BT709;
  if (format.transfer == AVCOL_TRC_UNSPECIFIED)
    format.transfer = format.is_rgb() ? AVCOL_TRC_IEC61966_2_1 : AVCOL_TRC_BT709;
}

}  // namespace

bool Format::is_rgb() const { return (av_pix_fmt_desc_get(pixels)->flags & AV_PIX_FMT_FLAG_RGB) != 0; }
int Format::depth() const { return av_pix_fmt_desc_get(pixels)->comp[0].depth; }

frames::Size Format::subsampling() const {
  const AVPixFmtDescriptor* layout = av_pix_fmt_desc_get(pixels);
  return {1 << layout->log2_chroma_w, 1 << layout->log2_chroma_h};
}

std::array<frames::Plane, 3> Format::planes_of(const AVFrame& frame) const {
  const frames::Size step = subsampling();
  const frames::Size chroma = {(size.width + step.width - 1) / step.width,
                               (size.height + step.height - 1) / step.height};
  return {{{frame.data[0], frame.linesize[0], size},
           {frame.data[1], frame.linesize[1], chroma},
           {frame.data[2], frame.linesize[2], chroma}}};
}

std::size_t Format::packed_bytes() const {
  return check(
      av_image_get_buffer_size(pixels, static_cast<int>(size.width), static_cast<int>(size.height), 1),
      fmt::format("frames cannot be {}x{}", size.width, size.height));
}

Frame Format::new_packed_frame() const {
  const std::size_t bytes = packed_bytes();
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  madvise(pages, bytes, MADV_HUGEPAGE);  // far fewer faults, where the system allows it
  const Frame frame(av_frame_alloc(), [pages, bytes](AVFrame* owned) {
    av_frame_free(&owned);
    munmap(pages, bytes);
  });
  frame->format = pixels;
  frame->width = static_cast<int>(size.width);
  frame->height = static_cast<int>(size.height);
  av_image_fill_arrays(frame->data, frame->linesize, static_cast<std::uint8_t*>(pages), pixels, frame->width,
                       frame->height, 1);
  return frame;
}

std::string_view samples_of(const Frame& frame) {
  const int bytes =
      av_image_get_buffer_size(static_cast<AVPixelFormat>(frame->format), frame->width, frame->height, 1);
  return {reinterpret_cast<const char*>(frame->data[0]), static_cast<std::size_t>(bytes)};
}

bool is_grey(const AVFrame& frame) {
  const AVPixFmtDescriptor* pixels = av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format));
  return pixels->nb_components < 3 && (pixels->flags & AV_PIX_FMT_FLAG_PAL) == 0;
}

Format format_of(const AVFrame& frame, const Options& options) {
  Format format = {.size = {frame.width, frame.height},
                   .pixels = planar_like(*av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format))),
                   .matrix = frame.colorspace,
                   .range = frame.color_range,
                   .primaries = frame.color_primaries,
                   .transfer = frame.color_trc,
                   .siting = frame.chroma_location};
  if (format.matrix == AVCOL_SPC_RGB) format.matrix = AVCOL_SPC_UNSPECIFIED;  // as grey pictures are tagged
  if (is_grey(frame) && format.range == AVCOL_RANGE_UNSPECIFIED) format.range = AVCOL_RANGE_JPEG;
  if (!options.matrix.empty())
    format.matrix = static_cast<AVColorSpace>(av_color_space_from_name(options.matrix.c_str()));
  if (!options.range.empty()) format.range = options.range == "full" ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  if (format.is_rgb()) {
    format.matrix = AVCOL_SPC_RGB;
    format.range = AVCOL_RANGE_JPEG;
  }
  guess_missing_tags(format);
  return format;
}

Format resized(Format format, const EncoderOptions& encoder) {
  if (!encoder.size) return format;
  const AVRational before = format.pixel_aspect.num > 0 ? format.pixel_aspect : AVRational{1, 1};
  av_reduce(&format.pixel_aspect.num, &format.pixel_aspect.den,
            before.num * format.size.width * encoder.size->height,
            before.den * format.size.height * encoder.size->width, UINT16_MAX);
  format.size = *encoder.size;
  return format;
}

Format converted(const Format& source, bool to_rgb) {
  if (source.is_rgb() == to_rgb) return source;
  Format format = source;
  const bool deep = source.depth() > 8;
  format.pixels = to_rgb ? planar("gbrp", deep ? 16 : 8) : planar("yuv420p", deep ? 10 : 8);
  format.matrix = to_rgb ? AVCOL_SPC_RGB : AVCOL_SPC_BT709;
  format.range = to_rgb ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  format.siting = AVCHROMA_LOC_LEFT;
  return format;
}

}  // namespace kiln::video
