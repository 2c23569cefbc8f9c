#include "video/join.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace kiln::video {
namespace {

namespace fs = std::filesystem;

// The most frames by which any codec decodes ahead of showing.
constexpr int kMostReordering = 16;
// In seconds. Making up for each smaller step back would move the sound away from the picture.
constexpr AVRational kLeastRestart{1, 2};

// What stays true of the picture at another size.
constexpr AVPacketSideDataType kKeptSideData[] = {
    AV_PKT_DATA_DISPLAYMATRIX,       AV_PKT_DATA_MASTERING_DISPLAY_METADATA,
    AV_PKT_DATA_CONTENT_LIGHT_LEVEL, AV_PKT_DATA_STEREO3D,
    AV_PKT_DATA_SPHERICAL,           AV_PKT_DATA_ICC_PROFILE};
// Some sources carry these only in the bitstream.
constexpr std::pair<AVFrameSideDataType, AVPacketSideDataType> kFrameSideData[] = {
    {AV_FRAME_DATA_DISPLAYMATRIX, AV_PKT_DATA_DISPLAYMATRIX},
    {AV_FRAME_DATA_ICC_PROFILE, AV_PKT_DATA_ICC_PROFILE},
    {AV_FRAME_DATA_MASTERING_DISPLAY_METADATA, AV_PKT_DATA_MASTERING_DISPLAY_METADATA},
    {AV_FRAME_DATA_CONTENT_LIGHT_LEVEL, AV_PKT_DATA_CONTENT_LIGHT_LEVEL}};

template <class T>
T* allocated(T* object) {
  if (object == nullptr) throw std::bad_alloc();
  return object;
}

void set_side_data(AVCodecParameters& to, AVPacketSideDataType type, const std::uint8_t* data,
                   std::size_t size) {
  std::memcpy(
      allocated(av_packet_side_data_new(&to.coded_side_data, &to.nb_coded_side_data, type, size, 0))->data,
      data, size);
}

/// The margins that a player cuts off, which grow with the picture.
void set_cropping(AVCodecParameters& to, const AVCodecParameters& original) {
  const AVPacketSideData* side = av_packet_side_data_get(
      original.coded_side_data, original.nb_coded_side_data, AV_PKT_DATA_FRAME_CROPPING);
  std::array<std::uint32_t, 4> margins{};  // top, bottom, left and right
  if (side == nullptr || side->size < sizeof margins || original.width == 0 || original.height == 0) return;
  std::memcpy(margins.data(), side->data, sizeof margins);
  for (std::size_t i = 0; i < margins.size(); ++i) {
    margins[i] = i < 2 ? av_rescale(margins[i], to.height, original.height)
                       : av_rescale(margins[i], to.width, original.width);
  }
  set_side_data(to, side->type, reinterpret_cast<const std::uint8_t*>(margins.data()), sizeof margins);
}

bool can_hold(const AVOutputFormat& container, const AVCodecParameters& stream) {
  if (stream.codec_type == AVMEDIA_TYPE_ATTACHMENT) return container.name == std::string_view("matroska");
  return avformat_query_codec(&container, stream.codec_id, FF_COMPLIANCE_NORMAL) != 0;
}

bool has_profile(const AVCodecParameters& coded) {
  return av_packet_side_data_get(coded.coded_side_data, coded.nb_coded_side_data, AV_PKT_DATA_ICC_PROFILE) !=
         nullptr;
}

std::span<const std::uint8_t> headers_of(const AVCodecParameters& coded) {
  return {coded.extradata, static_cast<std::size_t>(coded.extradata_size)};
}

}  // namespace

fs::path segment_file(const Journal& journal, std::int64_t segment) {
  return journal.folder() / fmt::format("{}.mkv", segment);
}

// Matroska counts milliseconds, which must tell the frames apart.
AVRational segment_rate(const Format& format) {
  return av_q2d(format.rate) > 240 ? AVRational{240, 1} : format.rate;
}

Joiner::Joiner(const Options& options, const Format& format, const Source& source)
    : format_(format),
      source_(source),
      time_base_(av_div_q(source.stream().time_base, {options.interpolation, 1})),
      name_(options.output.filename()),
      container_(av_guess_format(nullptr, name_.c_str(), nullptr)) {
  if (container_ == nullptr || (container_->flags & AVFMT_NOFILE) != 0 ||
      container_->video_codec == AV_CODEC_ID_NONE)
    throw Error(name_ + " names no kind of video file",
                "use .mkv, .mp4 or .y4m, or end a folder's name with /");
  if (!fs::is_regular_file(options.source)) return;

  original_ = open_input(file_url(options.source));
  for (AVStream* stream : std::span(original_->streams, original_->nb_streams)) {
    const AVCodecParameters& coded = *stream->codecpar;
    const bool is_cover = (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) != 0;
    if (stream->index == source.stream().index) {
      stream->discard = AVDISCARD_ALL;
    } else if (coded.codec_type == AVMEDIA_TYPE_DATA || coded.codec_type == AVMEDIA_TYPE_UNKNOWN ||
               is_cover) {
      tools::tell(LogLevel::Warning,
                  fmt::format("stream {} ({}) is left out", stream->index, is_cover ? "a cover" : "data"));
    } else if (can_hold(*container_, coded)) {
      kept_.push_back(stream->index);
    } else {
      throw Error(fmt::format("{} cannot hold the source's stream {} ({})", name_, stream->index,
                              avcodec_get_name(coded.codec_id)),
                  "use the source's kind of file, or .mkv");
    }
  }
}

// Containers take some codecs without a word that no reader then finds, so only reading back tells.
void Joiner::rehearse(const fs::path& sample) {
  const Input input = open_input(file_url(sample));
  const AVStream& stream = *input->streams[0];
  const AVCodecParameters& coded = *stream.codecpar;
  const auto stored = static_cast<AVPixelFormat>(coded.format);
  if (stored != AV_PIX_FMT_NONE && av_pix_fmt_desc_get(stored)->comp[0].depth < format_.depth())
    tools::tell(LogLevel::Warning, fmt::format("the encoder reduces {} bits to {}", format_.depth(),
                                               av_get_pix_fmt_name(stored)));

  try {
    const fs::path path = open(sample.parent_path(), coded);
    const Packet packet = new_packet();
    check(av_read_frame(input.get(), packet.get()), "cannot read " + sample.string());
    packet->dts = packet->pts;
    write(*packet, stream.time_base, *video_);
    close();
    const Input result = open_input(file_url(path));
    if (result->nb_streams == 0 || result->streams[0]->codecpar->codec_id != coded.codec_id)
      throw Error("it cannot be read back");
    if (has_profile(*video_->codecpar) && !has_profile(*result->streams[0]->codecpar))
      tools::tell(LogLevel::Warning,
                  "the source's ICC profile is dropped: .mp4 with AV1, H.264 or HEVC keeps it");
  } catch (const Error& error) {
    throw Error(fmt::format("{} cannot hold {} video beside the source's other streams ({})", name_,
                            avcodec_get_name(coded.codec_id), error.cause()),
                "use .mkv, or another --codec");
  }
}

fs::path Joiner::join(const Journal& journal) {
  const Input first = open_input(file_url(segment_file(journal, 0)));
  const fs::path path = open(journal.folder(), *first->streams[0]->codecpar);
  const std::int64_t segments = journal.segment_count();
  for (std::int64_t segment = 0; segment < segments; ++segment) append_segment(journal, segment);
  copy_until(INT64_MAX);
  close();
  return path;
}

fs::path Joiner::open(const fs::path& folder, const AVCodecParameters& coded) {
  const fs::path path = folder / ("result" + fs::path(name_).extension().string());
  AVFormatContext* output = nullptr;
  check(avformat_alloc_output_context2(&output, container_, nullptr, file_url(path).c_str()), failure());
  output_.reset(output, [](AVFormatContext* owned) {
    avio_closep(&owned->pb);
    avformat_free_context(owned);
  });

  add_video(coded);
  for (const int index : kept_) add_copy(*original_->streams[index]);
  if (original_) add_chapters();
  check(avio_open(&output->pb, output->url, AVIO_FLAG_WRITE), failure());
  // MP4 and MOV hold either a profile or the tags for colour, which these codecs have in their bitstreams
  // too.
  if (coded.codec_id == AV_CODEC_ID_AV1 || coded.codec_id == AV_CODEC_ID_H264 ||
      coded.codec_id == AV_CODEC_ID_HEVC)
    av_opt_set(output, "movflags", "+prefer_icc", AV_OPT_SEARCH_CHILDREN);
  check(avformat_write_header(output, nullptr), failure());
  return path;
}

void Joiner::close() {
  check(av_write_trailer(output_.get()), failure());
  check(avio_closep(&output_->pb), failure());
}

void Joiner::add_video(const AVCodecParameters& coded) {
  const AVStream& original = source_.stream();
  video_ = allocated(avformat_new_stream(output_.get(), nullptr));
  AVCodecParameters& to = *video_->codecpar;
  check(avcodec_parameters_copy(&to, &coded), "cannot describe the video");
  to.codec_tag = 0;
  to.sample_aspect_ratio = video_->sample_aspect_ratio = format_.pixel_aspect;
  to.framerate = video_->avg_frame_rate = format_.rate;
  video_->time_base = time_base_;
  video_->disposition = original.disposition;
  for (const char* key : {"language", "title"}) {
    if (const auto* entry = av_dict_get(original.metadata, key, nullptr, 0))
      av_dict_set(&video_->metadata, key, entry->value, 0);
  }
  for (const auto& [in_frame, type] : kFrameSideData) {
    if (const auto* side = av_frame_get_side_data(&source_.first_frame(), in_frame))
      set_side_data(to, type, side->data, side->size);
  }
  for (const AVPacketSideData& side :
       std::span(original.codecpar->coded_side_data, original.codecpar->nb_coded_side_data)) {
    if (std::ranges::count(kKeptSideData, side.type) > 0) set_side_data(to, side.type, side.data, side.size);
  }
  set_cropping(to, *original.codecpar);
}

void Joiner::add_copy(const AVStream& original) {
  AVStream* copy = allocated(avformat_new_stream(output_.get(), nullptr));
  copies_[original.index] = {copy};
  check(avcodec_parameters_copy(copy->codecpar, original.codecpar), "cannot describe a stream");
  copy->codecpar->codec_tag = 0;
  copy->time_base = original.time_base;
  copy->disposition = original.disposition;
  av_dict_copy(&copy->metadata, original.metadata, 0);
}

void Joiner::add_chapters() {
  av_dict_copy(&output_->metadata, original_->metadata, 0);
  output_->chapters =
      static_cast<AVChapter**>(allocated(av_calloc(original_->nb_chapters + 1, sizeof(AVChapter*))));
  for (const AVChapter* original : std::span(original_->chapters, original_->nb_chapters)) {
    auto* copy = static_cast<AVChapter*>(allocated(av_memdup(original, sizeof(AVChapter))));
    copy->metadata = nullptr;
    av_dict_copy(&copy->metadata, original->metadata, 0);
    output_->chapters[output_->nb_chapters++] = copy;
  }
}

void Joiner::append_segment(const Journal& journal, std::int64_t segment) {
  const std::string path = segment_file(journal, segment);
  const Input input = open_input(file_url(path));
  const AVStream& stream = *input->streams[0];
  if (!std::ranges::equal(headers_of(*stream.codecpar), headers_of(*video_->codecpar)))
    tools::fail("{} was encoded with other settings than the first segment", path);

  // Packets are decoded at the times at which frames are shown, but early enough for any reordering.
  const std::vector<Time> times = journal.times_of(segment);
  const bool reorders =
      (avcodec_descriptor_get(stream.codecpar->codec_id)->props & AV_CODEC_PROP_REORDER) != 0;
  for (int lead = kMostReordering; segment == 0 && reorders && lead > 0; --lead)
    decode_times_.push_back(times[0].pts - lead * times[0].duration);
  for (const Time& time : times) decode_times_.push_back(time.pts);

  const Packet packet = new_packet();
  std::int64_t count = 0, start = 0;
  for (int status = 0; (status = av_read_frame(input.get(), packet.get())) != AVERROR_EOF; ++count) {
    check(status, "cannot read " + path);
    if (count == 0) start = packet->pts;
    const std::int64_t index =
        av_rescale_q(packet->pts - start, stream.time_base, av_inv_q(segment_rate(format_)));
    if (index < 0 || std::max(index, count) >= std::ssize(times)) tools::fail("{} has frames too many", path);
    packet->pts = times[index].pts;
    packet->duration = times[index].duration;
    packet->dts = decode_times_.front();
    decode_times_.pop_front();
    copy_until(packet->dts);
    write(*packet, time_base_, *video_);
  }
  if (count != std::ssize(times)) tools::fail("{} has {} of its {} frames", path, count, times.size());
}

void Joiner::copy_until(std::int64_t time) {
  const Packet packet = new_packet();
  while (!copies_.empty() && copied_until_ <= time) {
    av_packet_unref(packet.get());
    const int status = av_read_frame(original_.get(), packet.get());
    if (status == AVERROR_EOF) return;
    check(status, "cannot read the source's other streams");
    if (!copies_.contains(packet->stream_index)) continue;
    const AVRational time_base = original_->streams[packet->stream_index]->time_base;
    Copy& copy = copies_.at(packet->stream_index);
    if (packet->dts != AV_NOPTS_VALUE) {
      continue_times(*packet, copy);
      copied_until_ = av_rescale_q(packet->dts, time_base, time_base_);
    }
    write(*packet, time_base, *copy.stream);
  }
}

void Joiner::continue_times(AVPacket& packet, Copy& copy) {
  const AVStream& original = *original_->streams[packet.stream_index];
  // Subtitles leave gaps, so their own times do not tell where a part ended.
  if (original.codecpar->codec_type == AVMEDIA_TYPE_SUBTITLE) {
    copy.shift = av_rescale_q(latest_shift_, time_base_, original.time_base);
  } else if (packet.dts + copy.shift + av_rescale_q(1, kLeastRestart, original.time_base) < copy.end) {
    copy.shift = copy.end - packet.dts;
    latest_shift_ = av_rescale_q(copy.shift, original.time_base, time_base_);
  }
  packet.dts += copy.shift;
  if (packet.pts != AV_NOPTS_VALUE) packet.pts += copy.shift;
  copy.end = packet.dts + packet.duration;
}

void Joiner::write(AVPacket& packet, AVRational time_base, const AVStream& stream) {
  av_packet_rescale_ts(&packet, time_base, stream.time_base);
  packet.stream_index = stream.index;
  packet.pos = -1;
  check(av_interleaved_write_frame(output_.get(), &packet), failure());
}

}  // namespace kiln::video
