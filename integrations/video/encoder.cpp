// The sinks that encode, each segment by one run of an ffmpeg program.
#include <cstring>
#include <map>

#include "video/child.h"
#include "video/join.h"
#include "video/sink.h"

namespace kiln::video {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

struct ConstantQuality {
  Words options;  // before the number
  int usual;
};

// The AV1 encoders' usual values keep film grain, the hardest case, over 42 dB.
const std::map<std::string, ConstantQuality> kConstantQualities = {
    {"libsvtav1", {{"-crf"}, 10}},
    {"libaom-av1", {{"-cpu-used", "6", "-crf"}, 6}},
    {"libvpx-vp9", {{"-b:v", "0", "-crf"}, 12}},
    {"libx264", {{"-crf"}, 12}},
    {"libx265", {{"-crf"}, 12}},
    {"h264_nvenc", {{"-b:v", "0", "-cq"}, 12}},
    {"hevc_nvenc", {{"-b:v", "0", "-cq"}, 12}},
    {"av1_nvenc", {{"-b:v", "0", "-cq"}, 12}},
};

void append(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

// By number, since the options' names for the values are not the library's.
Words colour_tags(const Format& format) {
  const std::pair<const char*, int> tags[] = {{"-color_range", format.range},
                                              {"-colorspace", format.matrix},
                                              {"-color_primaries", format.primaries},
                                              {"-color_trc", format.transfer},
                                              {"-chroma_sample_location", format.siting}};
  Words words;
  for (const auto& [option, value] : tags) append(words, {option, std::to_string(value)});
  return words;
}

// The frames go in at the nominal rate. Their real times wait in the journal.
Words command_start(const EncoderOptions& encoder, const Format& format) {
  Words words = {encoder.program, "-nostdin", "-v", "error", "-xerror", "-y", "-f", "rawvideo"};
  append(words, {"-pixel_format", av_get_pix_fmt_name(format.pixels)});
  append(words, {"-video_size", fmt::format("{}x{}", format.size.width, format.size.height)});
  const AVRational rate = segment_rate(format);
  append(words, {"-framerate", fmt::format("{}/{}", rate.num, rate.den)});
  append(words, colour_tags(format));
  const frames::Size size = encoder.size.value_or(format.size);
  const AVRational aspect = resized(format, encoder).pixel_aspect;
  append(words, {"-i", "pipe:0", "-vf",
                 fmt::format("scale={}:{}:flags=lanczos+accurate_rnd,setsar={}/{}:max=65535", size.width,
                             size.height, aspect.num, aspect.den)});
  return words;
}

Words codec_options(const EncoderOptions& encoder, const Format& format) {
  // SVT-AV1 is much the faster, but takes only 4:2:0 of up to 10 bits.
  const bool suits_svt = format.subsampling().height > 1 && format.depth() <= 10;
  const std::string codec = !encoder.codec.empty() ? encoder.codec
                            : suits_svt            ? "libsvtav1"
                            : format.depth() <= 12 ? "libaom-av1"
                                                   : "ffv1";
  Words words = {"-c:v", codec};
  if (kConstantQualities.contains(codec)) {
    const auto& [options, usual] = kConstantQualities.at(codec);
    append(words, options);
    words.push_back(std::to_string(encoder.quality.value_or(usual)));
  } else if (encoder.quality) {
    throw Error("kiln knows no constant quality for " + codec, "give its own setting with --encoder-option");
  }
  for (const std::string& setting : encoder.settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) tools::fail("--encoder-option takes NAME=VALUE, not '{}'", setting);
    append(words, {"-" + setting.substr(0, equals), setting.substr(equals + 1)});
  }
  return words;
}

class EncodingSink : public Sink {
 public:
  explicit EncodingSink(Words command) : command_(std::move(command)) {}

  void begin_segment(std::int64_t segment) override {
    segment_ = segment;
    frames_ = 0;
    encoder_.emplace(command_to(destination()));
  }

  void write(const Frame& frame) override {
    encoder_->write(frame);
    ++frames_;
  }

  void end_segment() override {
    encoder_->finish();
    encoder_.reset();
    sync_segment();
  }

 protected:
  virtual Words destination() const = 0;
  virtual void sync_segment() const = 0;

  Words command_to(const Words& destination) const {
    Words words = command_;
    append(words, destination);
    return words;
  }

  std::int64_t segment_ = 0, frames_ = 0;

 private:
  Words command_;
  std::optional<Child> encoder_;
};

class PictureSink : public EncodingSink {
 public:
  PictureSink(const Options& options, const Format& format, const Journal& journal)
      : EncodingSink(command_start(options.encoder, format)),
        folder_(journal.folder() / "pictures"),
        segment_frames_(options.segment_frames) {
    fs::create_directory(folder_);
  }

  fs::path finish() override { return folder_; }

 private:
  std::int64_t first_number() const { return segment_ * segment_frames_ + 1; }

  Words destination() const override {
    std::string pattern;
    for (const char c : folder_.string()) pattern.append(c == '%' ? 2 : 1, c);
    return {"-start_number", std::to_string(first_number()), file_url(pattern + "/%08d.png")};
  }

  void sync_segment() const override {
    for (std::int64_t i = 0; i < frames_; ++i)
      sync_file(folder_ / fmt::format("{:08}.png", first_number() + i));
  }

  fs::path folder_;
  std::int64_t segment_frames_;
};

class VideoSink : public EncodingSink {
 public:
  VideoSink(const Options& options, const Format& format, const Journal& journal, const Source& source)
      : EncodingSink(command(options.encoder, format)),
        journal_(journal),
        joiner_(options, resized(format, options.encoder), source) {
    if (journal.finished_frames() == 0) rehearse(format);
  }

  fs::path finish() override { return joiner_.join(journal_); }

 private:
  static Words command(const EncoderOptions& encoder, const Format& format) {
    Words words = command_start(encoder, format);
    append(words, colour_tags(format));
    append(words, codec_options(encoder, format));
    return words;
  }

  // A mistake in the options would otherwise show only when the segments are joined.
  void rehearse(const Format& format) {
    std::string folder = journal_.folder() / "trial-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) tools::fail("cannot make {}: {}", folder, std::strerror(errno));
    const fs::path sample = fs::path(folder) / "sample.mkv";
    try {
      Child encoder(command_to({file_url(sample)}));
      encoder.write(format.new_packed_frame());
      encoder.finish();
    } catch (const Error& error) {
      throw Error(error.cause(),
                  "check the encoding options; x264 and x265 need a program of yours, with --ffmpeg");
    }
    joiner_.rehearse(sample);
    fs::remove_all(folder);
  }

  fs::path file() const { return segment_file(journal_, segment_); }
  Words destination() const override { return {file_url(file())}; }
  void sync_segment() const override { sync_file(file()); }

  const Journal& journal_;
  Joiner joiner_;
};

}  // namespace

std::unique_ptr<Sink> picture_sink(const Options& options, const Format& format, const Journal& journal) {
  return std::make_unique<PictureSink>(options, format, journal);
}

std::unique_ptr<Sink> video_sink(const Options& options, const Format& format, const Journal& journal,
                                 const Source& source) {
  return std::make_unique<VideoSink>(options, format, journal, source);
}

}  // namespace kiln::video
