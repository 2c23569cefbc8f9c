// FFmpeg's libraries, with owners and exceptions.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libavutil/pixdesc.h>
}

#include <array>
#include <memory>
#include <string>

#include "common/messages.h"

namespace kiln::video {

struct CloseInput {
  void operator()(AVFormatContext* input) const { avformat_close_input(&input); }
};
using Input = std::unique_ptr<AVFormatContext, CloseInput>;
using Frame = std::shared_ptr<AVFrame>;
using Packet = std::shared_ptr<AVPacket>;

inline Frame new_frame() {
  return {av_frame_alloc(), [](AVFrame* frame) { av_frame_free(&frame); }};
}
inline Packet new_packet() {
  return {av_packet_alloc(), [](AVPacket* packet) { av_packet_free(&packet); }};
}

inline std::string status_text(int status) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  av_strerror(status, text.data(), text.size());
  return text.data();
}

/// Passes on a status that is not a failure.
inline int check(int status, std::string_view what) {
  if (status < 0) tools::fail("{}: {}", what, status_text(status));
  return status;
}

/// A name that FFmpeg takes for a local file, whatever it looks like.
inline std::string file_url(const std::string& path) { return "file:" + path; }

inline Input open_input(const std::string& url, const char* format = nullptr,
                        AVDictionary* settings = nullptr) {
  AVFormatContext* opened = nullptr;
  const int status =
      avformat_open_input(&opened, url.c_str(), format ? av_find_input_format(format) : nullptr, &settings);
  av_dict_free(&settings);
  const std::string name = url.starts_with("file:") ? url.substr(url.find(':') + 1) : "standard input";
  check(status, "cannot open " + name);
  Input input(opened);
  check(avformat_find_stream_info(opened, nullptr), "cannot read " + name);
  return input;
}

}  // namespace kiln::video
