#include "video/source.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "kiln/file.h"

namespace kiln::video {
namespace {

namespace fs = std::filesystem;

// Containers round their length, and may count a last packet's duration differently.
constexpr double kLengthTolerance = 1.0;

// In the order of the numbers in their names, with leading zeros or without.
std::vector<fs::path> pictures_in(const fs::path& source) {
  if (!fs::is_directory(source)) return {};
  const std::set<std::string> kinds = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"};
  std::vector<fs::path> pictures;
  std::set<std::string> found;
  for (const fs::path& file : fs::directory_iterator(source)) {
    std::string kind = file.extension();
    std::ranges::transform(kind, kind.begin(), [](unsigned char c) { return std::tolower(c); });
    if (!kinds.contains(kind) || file.filename().string().starts_with('.')) continue;
    pictures.push_back(file);
    found.insert(kind == ".jpeg" ? ".jpg" : kind == ".tiff" ? ".tif" : kind);
  }
  if (found.empty())
    tools::fail("{} holds no pictures: {}", source.string(), fmt::to_string(fmt::join(kinds, ", ")));
  if (found.size() > 1)
    tools::fail("{} must hold pictures of one type, not {}", source.string(),
                fmt::to_string(fmt::join(found, " and ")));
  std::ranges::sort(
      pictures, [](const fs::path& a, const fs::path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return pictures;
}

// A folder is described by its first picture.
Input open_source(const Options& options, const std::vector<fs::path>& pictures) {
  if (options.source == "-") return open_input("pipe:0", "yuv4mpegpipe");
  if (pictures.empty()) return open_input(file_url(options.source));
  AVDictionary* settings = nullptr;
  av_dict_set(&settings, "pattern_type", "none", 0);
  av_dict_set(&settings, "framerate", options.folder_rate.c_str(), 0);
  return open_input(file_url(pictures[0]), "image2", settings);
}

// Some decoders and demuxers only log the damage that they pass over. A source's contexts point to its flag.
void log_and_flag(void* context, int level, const char* format, va_list arguments) {
  av_log_default_callback(context, level, format, arguments);
  if (context == nullptr || level > AV_LOG_ERROR) return;
  const AVClass* kind = *static_cast<const AVClass**>(context);
  void* flag = kind == avcodec_get_class()    ? static_cast<AVCodecContext*>(context)->opaque
               : kind == avformat_get_class() ? static_cast<AVFormatContext*>(context)->opaque
                                              : nullptr;
  if (flag != nullptr) *static_cast<std::atomic<bool>*>(flag) = true;
}

void warn_of_limits(const AVFrame& frame) {
  const auto warn = [](std::string_view message) { tools::tell(LogLevel::Warning, message); };
  if ((frame.flags & AV_FRAME_FLAG_INTERLACED) != 0)
    warn("the source is interlaced, and is treated as progressive: deinterlace it first");
  if (frame.color_trc == AVCOL_TRC_SMPTE2084 || frame.color_trc == AVCOL_TRC_ARIB_STD_B67)
    warn("the source is HDR: its metadata is kept, but most models are trained on SDR pictures");
  if ((av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format))->flags & AV_PIX_FMT_FLAG_ALPHA) != 0)
    warn("the source's transparency is dropped");
}

}  // namespace

Source::Source(const Options& options)
    : name_(options.source),
      accepts_damage_(options.accept_damage),
      pictures_(pictures_in(options.source)),
      input_(open_source(options, pictures_)) {
  const AVCodec* codec = nullptr;
  stream_ = input_->streams[check(av_find_best_stream(input_.get(), AVMEDIA_TYPE_VIDEO, -1, -1, &codec, 0),
                                  "found no video to decode in " + name_)];
  decoder_.reset(avcodec_alloc_context3(codec), [](AVCodecContext* owned) { avcodec_free_context(&owned); });
  check(avcodec_parameters_to_context(decoder_.get(), stream_->codecpar), "cannot decode " + name_);
  decoder_->pkt_timebase = stream_->time_base;
  decoder_->thread_count = 0;
  decoder_->err_recognition = AV_EF_CRCCHECK | (accepts_damage_ ? 0 : AV_EF_EXPLODE);
  decoder_->opaque = input_->opaque = &error_logged_;
  av_log_set_callback(log_and_flag);
  check(avcodec_open2(decoder_.get(), codec, nullptr), "cannot decode " + name_);

  first_ = decode();
  if (!first_) tools::fail("{} has no frames", name_);
  warn_of_limits(*first_);
  format_ = format_of(*first_, options);
  format_.pixel_aspect = av_guess_sample_aspect_ratio(input_.get(), stream_, first_.get());
  format_.rate = av_guess_frame_rate(input_.get(), stream_, first_.get());
  if (format_.rate.num <= 0) format_.rate = {25, 1};
  converter_.emplace(format_, *first_, options);
}

std::int64_t Source::frame_count() const {
  if (!pictures_.empty()) return std::ssize(pictures_);
  if (stream_->nb_frames > 0 || input_->duration <= 0) return stream_->nb_frames;
  return std::llround(av_q2d(format_.rate) * static_cast<double>(input_->duration) / AV_TIME_BASE);
}

Frame Source::read() {
  const Frame decoded = count_ == 0 ? first_ : decode();
  if (!decoded) return nullptr;
  if (frames::Size{decoded->width, decoded->height} != format_.size)
    tools::fail("{} changes its size to {}x{} at frame {}", name_, decoded->width, decoded->height, count_);

  Frame frame = converter_->convert(decoded);
  // Raw streams have no timestamps, and those of joined files start again.
  const std::int64_t stated = decoded->best_effort_timestamp;
  frame->pts = stated == AV_NOPTS_VALUE || (count_ > 0 && stated <= last_time_) ? next_time_ : stated;
  const std::int64_t usual =
      std::max<std::int64_t>(av_rescale_q(1, av_inv_q(format_.rate), stream_->time_base), 1);
  frame->duration = decoded->duration > 0 ? decoded->duration : usual;
  last_time_ = frame->pts;
  next_time_ = frame->pts + frame->duration;
  ++count_;
  return frame;
}

void Source::report_damage(std::string_view detail) const {
  const std::string name = count_ < std::ssize(pictures_) ? pictures_[count_].string() : name_;
  const std::string message = fmt::format("{} is damaged at frame {}: {}", name, count_, detail);
  if (!accepts_damage_) throw Error(message, "--accept-damage carries on with whatever can be decoded");
  tools::tell(LogLevel::Warning, message);
}

int Source::read_picture(AVPacket& packet) {
  if (pictures_read_ == std::ssize(pictures_)) return AVERROR_EOF;
  const Tensor bytes = read_file(pictures_[pictures_read_]);
  if (bytes.bytes() == 0)
    tools::fail("{} is empty", pictures_[pictures_read_].string());  // which would mean the end
  check(av_new_packet(&packet, static_cast<int>(bytes.bytes())), "cannot read a picture");
  std::memcpy(packet.data, bytes.data(), packet.size);
  packet.pts = pictures_read_++;
  packet.duration = 1;
  packet.flags |= AV_PKT_FLAG_KEY;
  return 0;
}

Frame Source::decode() {
  Frame frame = new_frame();
  while (const int status = avcodec_receive_frame(decoder_.get(), frame.get())) {
    if (status == AVERROR_EOF) {
      require_complete();
      return nullptr;
    }
    status == AVERROR(EAGAIN) ? feed_decoder() : report_damage(status_text(status));
  }
  if (frame->decode_error_flags != 0 || (frame->flags & AV_FRAME_FLAG_CORRUPT) != 0)
    report_damage("the decoder had to guess");
  // Intact files that were cut without encoding log errors too, so this is no reason to stop.
  if (error_logged_.exchange(false))
    tools::tell(LogLevel::Warning, fmt::format("{} may be damaged at frame {} or just after", name_, count_));
  return frame;
}

void Source::feed_decoder() {
  const Packet packet = new_packet();
  const int status = pictures_.empty() ? av_read_frame(input_.get(), packet.get()) : read_picture(*packet);
  if (status < 0) {
    if (status != AVERROR_EOF) report_damage(status_text(status));
    send(nullptr);
    return;
  }
  // AVI has only the times of decoding.
  if (const std::int64_t time = packet->pts != AV_NOPTS_VALUE ? packet->pts : packet->dts;
      time != AV_NOPTS_VALUE) {
    const double tick = av_q2d(input_->streams[packet->stream_index]->time_base);
    seconds_read_ = std::max(seconds_read_, tick * static_cast<double>(time + packet->duration));
  }
  if (input_->pb != nullptr) bytes_read_ = avio_tell(input_->pb);
  // An empty packet stands for a repeated frame, but the decoder would refuse it or take it for the end.
  if (packet->stream_index == stream_->index && packet->size > 0) send(packet.get());
}

void Source::send(const AVPacket* packet) {
  if (const int status = avcodec_send_packet(decoder_.get(), packet); status < 0)
    report_damage(status_text(status));
}

// Demuxers report a file that was cut short as an ordinary end.
void Source::require_complete() const {
  if (input_->iformat->name == std::string_view("yuv4mpegpipe")) {
    if (count_ > 0 && avio_tell(input_->pb) > bytes_read_) report_damage("it ends within the frame");
    return;
  }
  const double stated = static_cast<double>(input_->duration) / AV_TIME_BASE;
  // An index of the frames gives a true length. Other containers may state the time of their end instead.
  const bool counts_from_start = stream_->nb_frames > 0 && input_->start_time > 0;
  const double read =
      seconds_read_ - (counts_from_start ? static_cast<double>(input_->start_time) / AV_TIME_BASE : 0);
  if (input_->duration_estimation_method == AVFMT_DURATION_FROM_STREAM && read + kLengthTolerance < stated)
    report_damage(fmt::format("it ends after {:.1f} of {:.1f} seconds", read, stated));
}

}  // namespace kiln::video
