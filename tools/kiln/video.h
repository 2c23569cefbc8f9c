// The commands for video, whose work is done by programs and modules under integrations/.
#pragma once

#include <filesystem>
#include <span>

namespace kiln::command {

struct PluginInstall {
  std::filesystem::path folder;
  bool drop_in = false;
  bool force = false;
};

/// Links the VapourSynth plugin into a folder.
void install_plugin(const PluginInstall& install, bool json);

/// Becomes the program kiln-video, so that no other command loads FFmpeg. Returns only by throwing.
void run_video_program(std::span<char*> arguments);

}  // namespace kiln::command
