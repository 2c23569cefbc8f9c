#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "video/pipe.h"
#include "video/sink.h"

namespace kiln::video {
namespace {

constexpr std::string_view kFrameMark = "FRAME\n";

std::string header_of(const Format& format) {
  const frames::Size step = format.subsampling();
  std::string layout = step.height > 1 ? "420" : step.width > 1 ? "422" : "444";
  if (format.depth() > 8) {
    layout += fmt::format("p{}", format.depth());
  } else if (step.height > 1) {
    layout += format.siting == AVCHROMA_LOC_CENTER    ? "jpeg"
              : format.siting == AVCHROMA_LOC_TOPLEFT ? "paldv"
                                                      : "mpeg2";
  }
  const AVRational aspect = format.pixel_aspect.num > 0 ? format.pixel_aspect : AVRational{0, 0};
  return fmt::format("YUV4MPEG2 W{} H{} F{}:{} Ip A{}:{} C{} XCOLORRANGE={}\n", format.size.width,
                     format.size.height, format.rate.num, format.rate.den, aspect.num, aspect.den, layout,
                     format.range == AVCOL_RANGE_JPEG ? "FULL" : "LIMITED");
}

class Y4mSink : public Sink {
 public:
  Y4mSink(const Format& format, const Journal* journal) {
    const std::string header = header_of(format);
    const std::int64_t kept = journal ? journal->finished_frames() : 0;
    if (journal) {
      path_ = journal->folder() / "result.y4m";
      if (kept > 0) {
        const std::size_t length = header.size() + kept * (kFrameMark.size() + format.packed_bytes());
        if (std::filesystem::file_size(path_) < length) tools::fail("{} has lost frames", path_.string());
        std::filesystem::resize_file(path_, length);
      }
      file_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
      require(file_ >= 0);
    }
    widen_pipe(file_);
    if (kept == 0) require(write_all(file_, header));
  }
  ~Y4mSink() override {
    if (!path_.empty()) close(file_);
  }

  void begin_segment(std::int64_t /*segment*/) override {}

  void write(const Frame& frame) override {
    require(write_all(file_, kFrameMark) && hand_over(file_, samples_of(frame)));
  }

  void end_segment() override {
    if (!path_.empty()) sync_file(path_);
  }

  std::filesystem::path finish() override { return path_; }

 private:
  void require(bool written) const {
    if (!written)
      tools::fail("cannot write {}: {}", path_.empty() ? "the pipe" : path_.string(), std::strerror(errno));
  }

  std::filesystem::path path_;
  int file_ = STDOUT_FILENO;
};

}  // namespace

std::unique_ptr<Sink> y4m_sink(const Format& format, const Journal* journal) {
  return std::make_unique<Y4mSink>(format, journal);
}

}  // namespace kiln::video
