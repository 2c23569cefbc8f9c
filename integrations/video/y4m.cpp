#include <fcntl.h>
#include <unistd.h>

#include <cstring>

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
      file_ = std::fopen(path_.c_str(), "ab");
      require(file_ != nullptr);
    }
    if (!journal) fcntl(STDOUT_FILENO, F_SETPIPE_SZ, 1 << 20);
    if (kept == 0) put(header);
  }
  ~Y4mSink() override {
    if (file_ != stdout) std::fclose(file_);
  }

  void begin_segment(std::int64_t /*segment*/) override {}

  void write(std::string_view samples) override {
    put(kFrameMark);
    put(samples);
  }

  void end_segment() override {
    require(std::fflush(file_) == 0);
    if (!path_.empty()) sync_file(path_);
  }

  std::filesystem::path finish() override { return path_; }

 private:
  void put(std::string_view bytes) {
    require(std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
  }
  void require(bool written) const {
    if (!written)
      tools::fail("cannot write {}: {}", path_.empty() ? "the pipe" : path_.string(), std::strerror(errno));
  }

  std::filesystem::path path_;
  std::FILE* file_ = stdout;
};

}  // namespace

std::unique_ptr<Sink> y4m_sink(const Format& format, const Journal* journal) {
  return std::make_unique<Y4mSink>(format, journal);
}

}  // namespace kiln::video
